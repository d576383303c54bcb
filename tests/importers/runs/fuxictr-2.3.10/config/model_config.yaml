Base:
  model_root: ./checkpoints/
  verbose: 0
  loss: binary_crossentropy
  metrics:
  - AUC
  task: binary_classification
  optimizer: adam
  learning_rate: 0.01
  regularizer: 0
  embedding_dim: 4
  use_features: null
  feature_specs: null
FwFM_LW:
  model: FwFM
  dataset_id: ads
  linear_type: LW
FwFM_FeLV:
  model: FwFM
  dataset_id: ads
  linear_type: FeLV
FwFM_FiLV:
  model: FwFM
  dataset_id: ads
  linear_type: FiLV
