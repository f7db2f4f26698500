from .evaluation import EvaluationPlot as EvaluationPlot
from .fields import field as field
from .results import ModesPlot as ModesPlot
