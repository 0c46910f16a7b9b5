"""Connected components of a mask, labelled over its horizontal runs.

The cost grows with the number of runs, not of pixels. kornia's labelling visits every pixel in every iteration,
and takes longer than the models do.
"""

import torch
from torch import Tensor


def label_runs(starts: Tensor, ends: Tensor, row_stride: int, connectivity: int) -> Tensor:
    """Label the runs of a flattened mask.

    Args:
        starts, ends: int64 (N,), ascending. Run `i` covers the flat indices `starts[i]:ends[i]`.
        row_stride: the flat distance between rows. Indices that far apart are adjacent, so the caller pads rows.
        connectivity: 4 or 8.

    Returns:
        For each run, the index of the first run of its component, int64 (N,).

    >>> label_runs(torch.tensor([0, 2, 5]), torch.tensor([1, 3, 6]), 4, 8)
    tensor([0, 0, 0])
    >>> label_runs(torch.tensor([0, 2, 5]), torch.tensor([1, 3, 6]), 4, 4)
    tensor([0, 1, 2])
    """
    run_count, min_overlap = len(starts), 0 if connectivity == 8 else 1
    # Of two adjacent runs, one is the leftmost neighbor of the other, so two edges per run suffice.
    lower_bounds = torch.cat([starts - row_stride, starts + row_stride]) + min_overlap
    upper_bounds = torch.cat([ends - row_stride, ends + row_stride]) - min_overlap
    candidates = torch.searchsorted(ends, lower_bounds).clamp(max=run_count - 1)
    is_adjacent = (starts.index_select(0, candidates) <= upper_bounds) & (
        ends.index_select(0, candidates) >= lower_bounds
    )
    edges = is_adjacent.nonzero()[:, 0]
    return label_graph(edges % run_count, candidates.index_select(0, edges), run_count)


def label_graph(sources: Tensor, targets: Tensor, node_count: int) -> Tensor:
    """Return, for each node, the lowest node that the undirected edges (`sources`, `targets`) connect it to."""
    labels = torch.arange(node_count, device=sources.device)
    source_labels, target_labels = sources, targets
    while not torch.equal(source_labels, target_labels):
        lower_labels = torch.minimum(source_labels, target_labels)
        labels = labels.scatter_reduce(0, torch.maximum(source_labels, target_labels), lower_labels, "amin")
        for _ in range(4):  # pointer jumping
            labels = labels.index_select(0, labels)
        source_labels, target_labels = labels.index_select(0, sources), labels.index_select(0, targets)
    return labels
