"""Serves a scene to programs: as JSON over HTTP, and as MCP tools."""
