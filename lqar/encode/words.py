"""The bag of visual words."""

import torch
from torch import Tensor

from lqar import ops
from lqar.encode.base import Encoder, State
from lqar.errors import check_ranges
from lqar.types import Features

ROWS_PER_WORD = 10  # the fewest; with less, words are single descriptors that no other clip shares


class BagOfWords(Encoder, frozen=True, tag="words"):
    """Counts the rows nearest to each word of a k-means codebook."""

    words: int = 4000
    samples: int = 100_000
    """Training descriptors to cluster."""
    iterations: int = 5

    def __post_init__(self) -> None:
        check_ranges(self, words=(1, 65_536), samples=(1, 10_000_000), iterations=(1, 1000))

    def sample_size(self) -> int:
        return self.samples

    def fit(self, rows: Tensor, seed: int) -> State:
        size = min(self.words, len(rows) // ROWS_PER_WORD)
        if size < 2:
            return {"words": rows.new_zeros(1, rows.shape[1], dtype=torch.float32)}
        return {"words": kmeans(rows, size, iterations=self.iterations, seed=seed)}

    def shortfall(self, state: State) -> str | None:
        if (size := len(state["words"])) == self.words:
            return None
        return (
            f"the codebook has {size} words, not {self.words}: "
            f"there are too few training descriptors for more, at {ROWS_PER_WORD} a word"
        )

    def accumulate(self, state: State, rows: Features) -> Tensor:
        words = state["words"]
        counts = words.new_zeros(len(words), dtype=torch.float64)
        nearest = ops.nearest_words(rows.values.float(), words)
        return counts.index_add_(0, nearest, rows.weights.double())


def kmeans(rows: Tensor, size: int, *, iterations: int = 5, seed: int = 0) -> Tensor:
    """`size` centres of rows `[N, D]`, by faiss: float32 `[size, D]` on the rows' device."""
    import faiss

    dimension = rows.shape[1]
    index: faiss.Index
    if faiss_supports(rows.device):
        config = faiss.GpuIndexFlatConfig()
        config.device = rows.device.index
        resources = faiss.StandardGpuResources()
        index = faiss.GpuIndexFlatL2(resources, dimension, config)
    else:
        index = faiss.IndexFlatL2(dimension)
    clustering = faiss.Clustering(dimension, size)
    clustering.niter, clustering.seed = iterations, seed
    # The rows are a sample already: faiss should neither thin them out nor ask for more.
    clustering.min_points_per_centroid, clustering.max_points_per_centroid = 1, len(rows)
    clustering.train(rows.float().contiguous().numpy(force=True), index)
    centres = faiss.vector_to_array(clustering.centroids).reshape(size, dimension)
    return torch.from_numpy(centres).to(rows.device)


def faiss_supports(device: torch.device) -> bool:
    """Whether faiss can cluster on `device`. On a card that it has no code for, it aborts."""
    import faiss

    if device.type != "cuda" or faiss.get_num_gpus() == 0:
        return False
    return (7, 0) <= torch.cuda.get_device_capability(device) <= (9, 0)
