from tests.shared_service import github, laptop, shared_laptop  # noqa: F401
