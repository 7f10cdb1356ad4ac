from . import classify as classify
from . import encode as encode
from . import errors as errors
from . import features as features
from . import video as video
from .data import load_clips as load_clips
from .errors import LqarError as LqarError
from .pipeline.evaluation import Evaluation as Evaluation
from .pipeline.evaluation import evaluate as evaluate
from .pipeline.extraction import extract as extract
from .pipeline.filters import learn_filters as learn_filters
from .pipeline.model import Model as Model
from .pipeline.model import Predictions as Predictions
from .pipeline.model import load_model as load_model
from .pipeline.train import fit as fit
from .recipe import Recipe as Recipe
from .recipe import load_recipe as load_recipe
from .recipe import shipped_recipes as shipped_recipes
from .store import FeatureTable as FeatureTable
from .store import load_features as load_features
from .types import Clip as Clip
from .types import Features as Features
from .types import Span as Span
from .types import Video as Video
from .video import read_video as read_video

__version__: str
