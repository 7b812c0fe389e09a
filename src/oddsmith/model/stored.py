"""The classes that a model file may hold. A name in a file only ever selects from this table.

The names are part of the file format: a class may move, but its name here must stay.
"""

STORED = {
    "model": "oddsmith.model.model:Model",
    "summary": "oddsmith.model.summary:Summary",
    "fitting": "oddsmith.model.summary:Fitting",
    "curve": "oddsmith.model.summary:Curve",
    "candidate": "oddsmith.model.summary:Candidate",
    "profile": "oddsmith.model.profiles:Profile",
    "evaluation": "oddsmith.analysis.metrics:Evaluation",
    "thresholds": "oddsmith.analysis.decisions:Thresholds",
    "reliability": "oddsmith.analysis.calibration:Reliability",
    "schema": "oddsmith.data.schema:Schema",
    "column": "oddsmith.data.schema:Column",
    "label": "oddsmith.data.labels:Label",
    "text": "oddsmith.features.text.encoder:TextEncoder",
    "vocabulary": "oddsmith.features.text.vocabulary:Vocabulary",
    "tokenizer": "oddsmith.features.text.tokens:Tokenizer",
    "neighbors": "oddsmith.model.knn:NeighborsPredictor",
    "vote": "oddsmith.model.knn:Vote",
    "table-examples": "oddsmith.model.examples:TableExamples",
    "dense-examples": "oddsmith.model.examples:DenseExamples",
    "sparse-examples": "oddsmith.model.examples:SparseExamples",
    "linear": "oddsmith.model.recipe.predictor:LinearPredictor",
    "features": "oddsmith.features.features:Features",
    "source": "oddsmith.features.table.sources:Source",
    "line": "oddsmith.features.table.numbers:Line",
    "missing": "oddsmith.features.table.numbers:Missing",
    "number-curve": "oddsmith.features.table.numbers:Curve",
    "levels": "oddsmith.features.table.categories:Levels",
    "pair": "oddsmith.features.table.pairs:Pair",
    "knot-axis": "oddsmith.features.table.pairs:KnotAxis",
    "level-axis": "oddsmith.features.table.pairs:LevelAxis",
    "scaled": "oddsmith.features.matrices:Scaled",
    "words": "oddsmith.features.words:Words",
}
