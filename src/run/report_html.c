#include "run/report.h"
void fp8_report_write_html(Fp8Text *text, const Fp8Report *report) { (void)report; text->failed = true; }
