"""Opens DuckDB, which reads and writes Parquet, and quotes values for its SQL."""

import duckdb


def open_database(**settings: str | int) -> duckdb.DuckDBPyConnection:
    """A database in memory. It never fetches an extension, and gives times in UTC."""
    offline = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    database = duckdb.connect(config={"temp_directory": "", **offline, **settings})
    database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return database


def literal(text: object) -> str:
    """Text as SQL, for the statements that take no parameters."""
    return "'" + str(text).replace("'", "''") + "'"


def text(name: str) -> str:
    """A user's name as SQL. Unlike `literal`, it can hold any character."""
    return f"decode(unhex('{name.encode().hex()}'))"


def file_pattern(path: object) -> str:
    """A path that DuckDB will not take for a pattern, whatever characters it has."""
    return "".join(f"[{mark}]" if mark in "*?[" else mark for mark in str(path))
