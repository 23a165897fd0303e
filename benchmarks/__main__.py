"""Times alignkit beside the peers that are found, and writes the figures as Markdown."""

import argparse
from importlib import import_module
from pathlib import Path

import torch

from benchmarks import measure
from benchmarks.report import Report

# Each suite's module, which is imported only to be run, since some need packages that the others do not.
SUITES = {
    "rnnt": "rnnt",
    "joint": "joint",
    "joint-portable": "joint_portable",
    "joint-variants": "joint_variants",
    "joint-parakeet": "joint_parakeet",
    "step": "training_step",
    "variants": "variants",
    "ctc": "ctc",
    "align": "align",
    "graphs": "graphs",
    "decode": "decode",
    "transducer-decode": "transducer_decode",
    "aligner": "aligner",
    "drop-ins": "drop_ins",
    "jax": "jax_losses",
    "scaling": "scaling",
    # This is last, since its profiler slows all later launches.
    "other-devices": "other_devices",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)} (default: all)")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--apex", type=Path, help="a Python file whose rnnt_loss wraps Apex's transducer loss")
    parser.add_argument("--shapes", type=Path, help="a CSV file of real T,U pairs, to time changing batches")
    parser.add_argument("--speech", type=Path, help="a folder of 16 kHz FLAC clips with transcripts, for the aligner")
    parser.add_argument("--emissions", type=Path, help="a folder of real CTC log-probs with their labels, to decode")
    parser.add_argument("--lm", type=Path, help="a plain ARPA file, to decode those with")
    parser.add_argument("--flexctc", type=Path, help="a Python file whose ctc_beam makes NeMo's batched CTC decoder")
    parser.add_argument("--parakeet", type=Path, help="a folder that benchmarks.transducer_data wrote")
    parser.add_argument("--nemo", type=Path, help="a Python file whose tdt_greedy and tdt_beam make NeMo's decoders")
    parser.add_argument("--shrink", type=int, default=1, help="divide T, U and the time per figure by this: a dry run")
    parser.add_argument("--output", type=Path, help="the results folder (default: benchmarks/results; none if shrunk)")
    settings = parser.parse_args()
    if unknown := set(settings.suites) - set(SUITES):
        parser.error(f"there is no suite {unknown.pop()!r}; choose from {', '.join(SUITES)}")
    if settings.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device cuda was given, but PyTorch sees no GPU")
    for path in (settings.apex, settings.shapes, settings.lm, settings.flexctc, settings.nemo):
        if path and not path.is_file():
            parser.error(f"{path} is not a file")
    if settings.speech and not any(settings.speech.glob("*.flac")):
        parser.error(f"{settings.speech} has no FLAC files")
    folder = settings.output or (Path(__file__).with_name("results") if settings.shrink == 1 else None)
    measure.haste = settings.shrink
    for name in settings.suites or SUITES:
        torch.manual_seed(0)
        report = Report(name, settings.device)
        import_module(f"benchmarks.{SUITES[name]}").run(settings, report)
        if folder:
            report.write(folder)


if __name__ == "__main__":
    main()
