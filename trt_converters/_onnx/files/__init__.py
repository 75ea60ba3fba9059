"""Model files: reading them with a clear word on what is wrong, and writing them so that nothing is lost."""

from .atomic import check_writable, replacing
from .reading import ModelFile, read_model
from .writing import serialize, write_model

__all__ = ["ModelFile", "check_writable", "read_model", "replacing", "serialize", "write_model"]
