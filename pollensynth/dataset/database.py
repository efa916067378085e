"""Starting FiftyOne on whichever MongoDB this machine has."""

import os
import shutil
from pathlib import Path
from types import ModuleType

from pollensynth.errors import UserError
from pollensynth.extras import import_extra


def start_fiftyone() -> ModuleType:
    """The fiftyone module, connected. A mongod that it starts ends with the last process that uses it."""
    os.environ["FIFTYONE_DO_NOT_TRACK"] = "true"
    os.environ.setdefault("FIFTYONE_LOGGING_LEVEL", "ERROR")  # it logs to stdout, which is for results
    fiftyone = import_extra("fiftyone", "browse")
    from pymongo.errors import PyMongoError

    if not fiftyone.config.database_uri:
        # FiftyOne never looks on PATH, and its own folder is often empty.
        fiftyone.constants.FIFTYONE_DB_BIN_DIR = _mongod_folder(fiftyone.constants.FIFTYONE_DB_BIN_DIR)
    try:
        fiftyone.list_datasets()
    except (ConnectionError, PyMongoError, ValueError, fiftyone.core.service.ServiceListenTimeout) as error:
        remedy = (
            "Check FIFTYONE_DATABASE_URI, and that its server is running"
            if fiftyone.config.database_uri
            else f"See {Path(fiftyone.config.database_dir, 'log', 'mongo.log')}"
        )
        raise UserError(f"FiftyOne cannot reach MongoDB ({type(error).__name__}). {remedy}.") from None
    return fiftyone


def _mongod_folder(bundled: str) -> str:
    if mongod := shutil.which("mongod", path=bundled) or shutil.which("mongod"):
        return str(Path(mongod).parent)
    raise UserError(
        "browse needs MongoDB. Put mongod on PATH (`conda install -c conda-forge mongodb`), "
        "or set FIFTYONE_DATABASE_URI to a running server."
    )
