# @package _global_
# With -m: the refinement paper's six back ends, plain and refined.
hydra:
  sweeper:
    params:
      model: grimson,kde,vibe,pbas,lobster,subsense
      refine: none,paper,fitted
