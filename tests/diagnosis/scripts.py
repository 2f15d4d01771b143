"""Small scripts whose comments give the answer: `# origin`, `# culprit`, `# carrier`."""

import textwrap

from tests.forking import run_source

PRELUDE = """\
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint
torch.manual_seed(0)
net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))
opt = torch.optim.SGD(net.parameters(), lr=0.1)
w = torch.randn(4, 4, requires_grad=True)
x = torch.randn(4, 4)
def update(loss):
    opt.zero_grad()
    loss.backward()
    opt.step()
"""


def script(body):
    return PRELUDE + textwrap.dedent(body)


def assert_blames(kind, body):
    source = script(body)
    report = run_source(source, rerun=True)
    assert [finding.kind for finding in report.findings] == [kind], (
        [finding.summary for finding in report.findings],
        report.output,
    )
    (finding,) = report.findings
    for number, line in enumerate(source.splitlines(), 1):
        for role in line.partition("  # ")[2].split():
            site = getattr(finding, role)
            assert site and site.line == number, (role, site and site.line, finding.unknown)
    return finding


def assert_clean(body):
    report = run_source(script(body), rerun=True)
    assert report.outcome == "clean", ([each.summary for each in report.findings], report.output)
    return report
