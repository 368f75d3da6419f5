"""A test kit: stand-ins for GitHub and other token issuers, which sign real tokens.

A service trusts a stand-in only when its config says so, like any other issuer.
"""

from admission.testing.clock import ManualClock
from admission.testing.github import GitHubJob, Repository, Run, StandInGitHub
from admission.testing.issuer import Job, StandInIssuer
from admission.testing.standin import HANG, Fault

__all__ = [
    "HANG",
    "Fault",
    "GitHubJob",
    "Job",
    "ManualClock",
    "Repository",
    "Run",
    "StandInGitHub",
    "StandInIssuer",
]
