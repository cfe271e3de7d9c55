datadir = get_option('datadir')
install_data('report.schema.json', install_dir: datadir / 'fp8conv')
install_data('completions/fp8conv.bash', rename: 'fp8conv',
  install_dir: datadir / 'bash-completion/completions')
install_data('completions/fp8conv.zsh', rename: '_fp8conv',
  install_dir: datadir / 'zsh/site-functions')
