"""Files through which an edit can run commands or grant permissions, as soon as an agent or editor looks."""

_NAMES = {
    *(".claude", ".codex", ".cursor", ".gemini", ".opencode", ".vscode"),
    *(".mcp.json", "opencode.json", "opencode.jsonc"),
}


def is_agent_setting(path: str) -> bool:
    return not _NAMES.isdisjoint(path.casefold().split("/"))
