"""Settings, each read from the environment variable STIMLAB_<NAME>. docs/settings.md lists them."""

from pathlib import Path
from typing import Self
from urllib.parse import quote

from platformdirs import user_data_path
from pydantic import Field, FilePath, PositiveFloat, PositiveInt, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from stimlab.errors import StimlabError
from stimlab.models.store import Store


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="STIMLAB_", env_ignore_empty=True)

    home: Path = Field(default_factory=lambda: user_data_path("stimlab", appauthor=False))
    ensembles_dir: Path | None = None
    default_ensemble: str = "starter"
    device: str = "auto"
    model_memory_mb: PositiveInt | None = None

    database_url: str = ""
    broker_url: str = ""
    password_file: FilePath | None = None  # its content replaces {password} in both URLs
    heartbeat_file: Path | None = None  # a healthy worker updates its modification time
    allowed_hosts: str = ""
    lease_seconds: PositiveFloat = 15

    request_memory_mb: PositiveInt = 2000  # for all uploads, reports and downloads at once
    max_file_mb: PositiveFloat = 50
    max_stimuli: PositiveInt = 200_000
    max_words: PositiveInt = 20_000
    max_work: PositiveInt = 100_000_000  # tokens x models in one job
    max_vectors_mb: PositiveInt = 1000
    max_user_jobs: PositiveInt = 100  # unfinished jobs of one user
    max_user_work: PositiveInt = 2_000_000_000  # tokens x models + file bytes in a user's jobs

    @field_validator("home", "ensembles_dir")
    @classmethod
    def _make_path_absolute(cls, path: Path | None) -> Path | None:
        return None if path is None else path.expanduser().absolute()

    def model_post_init(self, _: object) -> None:
        if self.password_file:
            password = quote(self.password_file.read_text().strip(), safe="")
            self.database_url = self.database_url.replace("{password}", password)
            self.broker_url = self.broker_url.replace("{password}", password)

    @classmethod
    def load(cls, device: str | None = None) -> Self:
        """Read the environment. `device` overrides STIMLAB_DEVICE."""
        try:
            return cls(device=device) if device else cls()
        except ValidationError as error:
            details = error.errors()[0]
            variable_name = f"STIMLAB_{str(details['loc'][0]).upper()}"
            raise StimlabError(
                f"{variable_name}={details['input']} is not valid. {details['msg']}."
            ) from None

    @property
    def max_file_bytes(self) -> int:
        return int(self.max_file_mb * 1_000_000)

    @property
    def allowed_host_names(self) -> list[str]:
        return self.allowed_hosts.lower().replace(",", " ").split()

    @property
    def store(self) -> Store:
        return Store(self.ensembles_dir or self.home / "ensembles")
