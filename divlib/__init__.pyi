from . import datasets as datasets
from . import evaluation as evaluation
from . import metrics as metrics
from . import models as models
from . import regularizers as regularizers
from . import training as training
from .datasets import load_dataset as load_dataset
from .datasets.corruptions import CORRUPTIONS as CORRUPTIONS
from .datasets.corruptions import corrupt as corrupt
from .evaluation import calibrate as calibrate
from .evaluation import evaluate as evaluate
from .models import BatchEnsemble as BatchEnsemble
from .models import CustomEnsemble as CustomEnsemble
from .models import DeepEnsemble as DeepEnsemble
from .models import FDLEnsemble as FDLEnsemble
from .models import TreeNet as TreeNet
from .models import backbone as backbone
from .models import forward_with_noise as forward_with_noise
from .models import load as load
from .models import save as save
from .study.records.store import load_trained as load_trained
from .study.records.tidy import load_records as load_records
from .training import Recipe as Recipe
from .training import Speed as Speed
from .training import fit as fit

__version__: str
