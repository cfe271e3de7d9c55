"""A bar chart of a stage's median times, as SVG that reads on light and dark pages."""

from collections.abc import Sequence
from html import escape

from tests.bench.tables import Record, size_text, time_text

WIDTH, LABEL_WIDTH, LONGEST_BAR, TOP, PITCH, BAR_HEIGHT = 760, 250, 430, 48, 30, 20
OURS, RIVAL = "#1a7f64", "#9aa3ad"


def bar_chart(title: str, jobs: Sequence[Record]) -> str:
    jobs = sorted((job for job in jobs if "trouble" not in job), key=lambda j: j["median_seconds"])
    height = TOP + PITCH * len(jobs) + 8
    title = escape(f"{title}: {size_text(jobs[0]['input_bytes'])}, median time")
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" role="img"'
        ' font-family="sans-serif" font-size="14" fill="#1f2328">',
        f"<title>{title}</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="16" y="28" font-weight="bold">{title}</text>',
    ]
    for number, job in enumerate(jobs):
        top, seconds = TOP + PITCH * number, job["median_seconds"]
        length = LONGEST_BAR * seconds / jobs[-1]["median_seconds"]
        colour = OURS if "fp8conv" in job["label"] else RIVAL
        parts += [
            f'<text x="{LABEL_WIDTH - 8}" y="{top + 15}" text-anchor="end">'
            f"{escape(job['label'])}</text>",
            f'<rect x="{LABEL_WIDTH}" y="{top}" width="{length:.1f}" height="{BAR_HEIGHT}"'
            f' fill="{colour}"/>',
            f'<text x="{LABEL_WIDTH + length + 8:.1f}" y="{top + 15}">{time_text(seconds)}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
