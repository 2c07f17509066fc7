"""Sets a deployment up in a folder. Nothing that exists is overwritten."""

import shutil
from importlib import resources
from pathlib import Path

from gateway.model.errors import ConfigurationError
from gateway.policy.runtime.defaults import default_policy_folder
from gateway.policy.tooling import origin
from gateway.sealing.keyring.keyring import Keyring
from gateway.settings import FILE_NAME, Settings, load_settings
from gateway.storage.database import migrate
from gateway.storage.opening import open_storage


def initialise(folder: Path) -> list[Path]:
    """Returns what was made. It follows a `gateway.toml` that is there already, so Vault can hold the first keys."""
    made = []
    config = folder / FILE_NAME
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not config.exists():
            config.write_bytes(resources.files("gateway").joinpath("template.toml").read_bytes())
            made.append(config)
        settings = load_settings(config)
        policies = settings.policy.folder
        if not policies.exists() or not any(policies.iterdir()):
            shutil.copytree(default_policy_folder(), policies, copy_function=shutil.copyfile, dirs_exist_ok=True)
            (policies / origin.RECORD).write_bytes(origin.recorded(origin.current()))
            made.append(policies)
        private = [path for path in (settings.keys.folder, settings.folder / "data") if not path.exists()]
        made += _keys_and_database(settings)
        for path in filter(Path.is_dir, private):
            (path / ".gitignore").write_text("*\n")  # the folder above is often a repository, for its policies
            made.append(path)
        return list(dict.fromkeys(made))
    except OSError as error:
        raise ConfigurationError(
            f"cannot write {error.filename}: {error.strerror}; pick a folder you can write"
        ) from None


def _keys_and_database(settings: Settings) -> list[Path]:
    storage = open_storage(settings.storage, settings.folder)
    try:
        has_keys = Keyring.exists(settings.keys)
        if not has_keys and migrate.is_prepared(storage.database):
            raise ConfigurationError(
                f"the database is in use, but {settings.keys.folder} has no keys, and new ones could not open it; "
                "put the keys back from a backup, or start afresh in another folder"
            )
        keys = Keyring.open(settings.keys) if has_keys else Keyring.create(settings.keys)
        try:
            migrate.prepare(storage.database, keys.deployment)
        finally:
            keys.close()
    finally:
        storage.close()
    return [] if has_keys else [settings.keys.folder]
