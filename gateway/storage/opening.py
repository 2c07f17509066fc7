"""From settings to open stores."""

from dataclasses import dataclass
from pathlib import Path

from gateway.storage.chunk_store import ChunkStore, DatabaseChunks
from gateway.storage.database import Database
from gateway.storage.settings import StorageSettings
from gateway.storage.sqlite import SqliteDatabase
from gateway.storage.witness import FolderWitness, Witness


@dataclass(frozen=True)
class Storage:
    database: Database
    chunks: ChunkStore
    witness: Witness

    def close(self) -> None:
        self.chunks.close()
        self.database.close()


def open_storage(settings: StorageSettings, folder: Path) -> Storage:
    """Relative paths are under `folder`."""
    return Storage(
        SqliteDatabase(folder / settings.database), DatabaseChunks(), FolderWitness(folder / settings.witness)
    )
