"""`fwfm import`."""

import argparse


def define_import(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source", metavar="SOURCE", help="a folder with vocabulary.json and weights.npz, or of a FuxiCTR run"
    )
    parser.add_argument("--out", metavar="BUNDLE", required=True, help="the bundle to create")
    parser.add_argument(
        "--sampled-at",
        metavar="RATE",
        type=float,
        default=1.0,
        help="the share of non-clicks that the model was trained on; its scores are corrected for that",
    )
    parser.add_argument(
        "--check",
        metavar="FILE",
        help="refuse unless the bundle reproduces this file's last column, the source's own predictions",
    )
    run_files = parser.add_argument_group("FuxiCTR, where SOURCE holds several runs or only part of one")
    run_files.add_argument("--experiment", metavar="EXPID", help="the experiment's name in model_config.yaml")
    run_files.add_argument("--config", metavar="FOLDER", help="has model_config.yaml and dataset_config.yaml")
    run_files.add_argument("--checkpoint", metavar="FILE", help="the .model file")
    run_files.add_argument("--data", metavar="FOLDER", help="has feature_map.json and feature_vocab.json")
    parser.set_defaults(run=_import)


def _import(args: argparse.Namespace) -> None:
    from fwfm_export import import_model

    manifest = import_model(
        args.source,
        args.out,
        sampled_at=args.sampled_at,
        check=args.check,
        experiment=args.experiment,
        config=args.config,
        checkpoint=args.checkpoint,
        data=args.data,
    )
    print(
        f"{args.out}: version {manifest.version}, "
        f"{len(manifest.fields)} fields, {sum(manifest.sizes):,} features"
    )
