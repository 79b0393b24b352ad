# The syntax of third-party recipes: variables, anchors, several lists and patterns.
num_epochs: &num_epochs 8
init_lr: 0.05
pruning_end: eval(pruning_start + max(1, num_epochs // 2))
pruning_start: eval(num_epochs / 8)

training_modifiers:
  - !EpochRangeModifier
    start_epoch: 0
    end_epoch: *num_epochs

  - !LearningRateFunctionModifier
    start_epoch: 0
    end_epoch: 3
    lr_func: cyclic_linear
    cycle_epochs: 2
    init_lr: eval(init_lr)
    final_lr: 1e-3

  - !LearningRateModifier
    start_epoch: 3
    end_epoch: eval(num_epochs)
    lr_class: CosineAnnealingWarmRestarts
    lr_kwargs:
      lr_min: 0.001
      cycle_epochs: 2
    init_lr: eval(init_lr / 2)

pruning_modifiers:
  - !GMPruningModifier
    params: []
    init_sparsity: 0.05
    final_sparsity:
      0.8: ['re:[24]\.w.*']
      0.6: [4.weight]
    start_epoch: eval(pruning_start)
    end_epoch: eval(pruning_end)
    update_frequency: 0.5

  - !MagnitudePruningModifier
    params: [6.weight]
    init_sparsity: 0.25
    final_sparsity: 0.5
    start_epoch: 2
    end_epoch: 4
    update_frequency: -1
    inter_func: linear
    mask_type: [4, 1]
