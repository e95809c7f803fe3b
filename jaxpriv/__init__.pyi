"""The public interface. Type checkers read this file, and `lazy_loader` makes the package's attributes from it."""

from ._version import __version__ as __version__
from .commands.attack import attack as attack
from .commands.audit import audit as audit
from .commands.audit_adapter import audit_adapter as audit_adapter
from .commands.check_base import check_base as check_base
from .commands.defend import defend as defend
from .commands.demo import demo as demo
from .commands.distributed import distributed as distributed
from .commands.estimate import estimate as estimate
from .commands.gate import gate as gate
from .commands.gate_callback import GateCallback as GateCallback
from .commands.init import init as init
from .commands.plan import plan as plan
from .commands.prepare import prepare as prepare
from .commands.recover import recover as recover
from .commands.train_shard import train_shard as train_shard
from .commands.tune import tune as tune
from .commands.weights import weights as weights
from .compute.gradients import per_example_grads as per_example_grads
from .cwrf.masks import freeze as freeze
from .cwrf.masks import rewind as rewind
from .cwrf.masks import top_mask as top_mask
from .cwrf.scores import pve_scores as pve_scores
from .cwrf.scores import tfo_scores as tfo_scores
from .errors import InputError as InputError
from .report.report import Report as Report
