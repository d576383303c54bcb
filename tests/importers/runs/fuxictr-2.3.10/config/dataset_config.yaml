ads:
  data_root: ./data/
  data_format: csv
  train_data: ./raw/train.csv
  test_data: ./raw/test.csv
  min_categr_count: 2
  feature_cols:
  - {name: req, active: true, dtype: int, type: meta, remap: false}
  - {name: unused, active: false, dtype: str, type: categorical}
  - {name: site, active: true, dtype: str, type: categorical}
  - {name: geo, active: true, dtype: str, type: categorical, fill_na: unk}
  - {name: code, active: true, dtype: str, type: categorical, fill_na: 0}
  - name: [hour, uid]
    active: true
    dtype: int
    type: categorical
  - {name: slot, active: true, dtype: int, type: categorical, fill_na: -1}
  - {name: ratio, active: true, dtype: float, type: categorical}
  - {name: nofill, active: true, dtype: int, type: categorical, fill_na: null}
  - {name: blank, active: true, dtype: float, type: categorical, fill_na: ''}
  - {name: count, active: true, dtype: float, type: categorical, fill_na: 0, preprocess: convert_to_bucket}
  - {name: icount, active: true, dtype: int, type: categorical, preprocess: convert_to_bucket}
  - {name: five, active: true, dtype: float, type: categorical, fill_na: 5, preprocess: convert_to_bucket(five)}
  - {name: item, active: true, dtype: str, type: categorical}
  - name: [last_item, first_item]
    active: true
    dtype: str
    type: categorical
    share_embedding: item
  - {name: price, active: true, dtype: float, type: numeric}
  - {name: age, active: true, dtype: int, type: numeric, fill_na: 2}
  - {name: pre1, active: true, dtype: str, type: categorical, pretrained_emb: ./raw/pre.npz, pretrain_dim: 3}
  - {name: pre2, active: true, dtype: str, type: categorical, pretrained_emb: ./raw/pre.npz, pretrain_dim: 3, pretrain_usage: sum,
    freeze_emb: false}
  - {name: pre3, active: true, dtype: str, type: categorical, pretrained_emb: ./raw/pre.npz, pretrain_dim: 3, pretrain_usage: concat}
  - {name: pre4, active: true, dtype: str, type: categorical, share_embedding: pre2}
  label_col: {name: label, dtype: float}
