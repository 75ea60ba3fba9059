"""What each op means, in numpy. These share no code with the converters or the kernels.

Each takes its converter's arguments, less the network, `impl` and `name`.
"""

from . import _arithmetic, _bitwise, _fourier, _pad, _quantization, _ranges, _scatter, _sorting
from ._arithmetic import *  # noqa: F403
from ._bitwise import *  # noqa: F403
from ._fourier import *  # noqa: F403
from ._pad import *  # noqa: F403
from ._quantization import *  # noqa: F403
from ._ranges import *  # noqa: F403
from ._scatter import *  # noqa: F403
from ._sorting import *  # noqa: F403

__all__: list[str] = []
__all__ += _arithmetic.__all__
__all__ += _bitwise.__all__
__all__ += _fourier.__all__
__all__ += _pad.__all__
__all__ += _quantization.__all__
__all__ += _ranges.__all__
__all__ += _scatter.__all__
__all__ += _sorting.__all__
