"""The least that a durable save over HTTP can be: a FastAPI route that inserts the body and commits."""

import argparse
import sqlite3
import threading
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool


def _sqlite(path: str) -> Callable[[bytes], None]:
    database, writer = sqlite3.connect(path, check_same_thread=False), threading.Lock()
    database.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE saves (body)")

    def insert(body: bytes) -> None:
        with writer, database:
            database.execute("INSERT INTO saves VALUES (?)", [body])

    return insert


def _postgres(url: str) -> Callable[[bytes], None]:
    import psycopg

    own = threading.local()
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE saves (id bigserial PRIMARY KEY, body bytea)")

    def insert(body: bytes) -> None:
        if not hasattr(own, "connection"):
            own.connection = psycopg.connect(url, autocommit=True)
        own.connection.execute("INSERT INTO saves (body) VALUES (%s)", [body])

    return insert


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("database")
    parser.add_argument("--port", type=int)
    options = parser.parse_args()
    insert = (_postgres if "://" in options.database else _sqlite)(options.database)
    app = FastAPI()

    @app.post("/v1/tasks/{task}/checkpoints", status_code=201)
    async def save(task: str, request: Request) -> dict[str, str]:
        await run_in_threadpool(insert, await request.body())
        return {"lease": task}

    @app.get("/readyz")
    async def ready() -> None:
        return None

    uvicorn.run(app, port=options.port, log_level="warning")


if __name__ == "__main__":
    main()
