"""What is settled once for a model's tokens: whether they are words or patches, and which layers have them."""

from collections.abc import Sequence

from explorer.base.errors import DataError, LayerError
from explorer.base.notes import Note
from explorer.base.wording import some
from explorer.data.token_rows import TokenOptions
from explorer.explaining.explainer import Explainer
from explorer.explaining.item_run import ItemRun
from explorer.modules.layers import INPUT, OUTPUT, Layer
from explorer.recording.capture_plan import CapturePlan
from explorer.recording.causality import reads_left_to_right
from explorer.recording.runner import Runner
from explorer.recording.survey.main_layers import ends_in_head, main_layers
from explorer.tokens.patches import Patches
from explorer.tokens.sequences import Sequences
from explorer.tokens.vocabulary import Vocabulary

_MOST_CLASSES = 1024


class TokenPlan:
    """Make it inside `runner.evaluating()`. It keeps no hold of the model."""

    def __init__(self, plan: CapturePlan, runner: Runner, options: TokenOptions) -> None:
        survey, explainer = plan.survey, Explainer(plan, runner)
        self._survey, self.vocabulary = survey, Vocabulary(explainer.tokenizer)
        usual = main_layers(survey, runner.layers)[0]
        run = ItemRun(plan, runner, plan.feed.probes()[0], 0)
        is_picture = len(run.places.shape) == 2
        with explainer.differentiating():
            patches = Patches(run, [n for n in usual if n != INPUT], options.grid) if is_picture else None
        self.places: Patches | Sequences
        if patches is not None and (patches.any or run.input.ndim > 2):
            self.places, self.painter = patches, explainer.painter
        else:
            self.places = Sequences(run, usual, explainer.tokenizer)
        self._check(plan, options)

        wanted = plan.main if options.layers is None else plan.in_order(plan.select(options.layers))
        self.locate(plan, runner, [*wanted, OUTPUT] if OUTPUT in survey.layouts else wanted)
        if options.layers is not None:
            self.require(wanted)
        self.main = self._usable(wanted) or self._usable(usual)
        if not self.main:
            raise LayerError(
                f"this model has no tokens or patches: none of its main layers has positions that lie on the input. "
                f"For one, {plan.default_layer!r} {self.why_not(plan.default_layer)}"
            )
        self.notes = self._notes([name for name in wanted if name not in self.main and name != INPUT])

        width = self.width(OUTPUT) if OUTPUT in survey.layouts and not self.why_not(OUTPUT) else 0
        self.words = 0
        """The size of the vocabulary, if the model predicts each next word."""
        hidden = any("hidden_state" in str(key) for key in survey.paths.get(OUTPUT, ()))
        places = self.places
        if isinstance(places, Sequences) and places.reference and 0 < width == places.words and not hidden:
            self.words = width * reads_left_to_right(runner, survey, plan.feed.probes()[0], places.reference)
        scores = not hidden and (isinstance(places, Patches) or ends_in_head(survey))
        self.classes = width if scores and not self.words and width <= _MOST_CLASSES else 0
        """How many scores the model gives each place, if that may be what its output is."""

    def why_not(self, layer: str) -> str | None:
        return self.places.why_not(layer)

    def locate(self, plan: CapturePlan, runner: Runner, layers: Sequence[str]) -> None:
        if isinstance(self.places, Patches):
            run = ItemRun(plan, runner, plan.feed.probes()[0], 0)
            with Explainer(plan, runner).differentiating():
                for layer in layers:
                    self.places.locate(run, layer)

    def require(self, layers: Sequence[str]) -> None:
        for layer in layers:
            if reason := self.why_not(layer):
                raise LayerError(f"layer {layer!r} {reason} Pick another, or see it in the session of the items.")

    def layers(self, plan: CapturePlan) -> list[Layer]:
        """Those that may have a row for each token."""
        return [
            Layer(layer.name, layer.type, (self.width(layer.name),), layer.name in self.main)
            for layer in plan.layers
            if layer.name in self._survey.layouts and not self.why_not(layer.name)
        ]

    def width(self, layer: str) -> int:
        layout = self._survey.layouts[layer]
        return layout.shape[layout.channel or 0]

    def _usable(self, layers: Sequence[str]) -> list[str]:
        return [name for name in layers if name != INPUT and not self.why_not(name)]

    def _check(self, plan: CapturePlan, options: TokenOptions) -> None:
        is_picture = isinstance(self.places, Patches)
        if is_picture and plan.feed.ragged():
            raise DataError("patches need pictures of one size, and these differ. Resize or crop them in the data set.")
        if options.grid is not None and not is_picture:
            raise DataError("grid= is for pictures, and this model reads sequences. Leave it out.")
        if options.where is not None and not (isinstance(self.places, Sequences) and self.places.is_text):
            raise DataError("where= looks for a word, and this model does not read token ids. Leave it out.")

    def _notes(self, left_out: Sequence[str]) -> list[Note]:
        reasons: dict[str, list[str]] = {}
        for name in left_out:
            reasons.setdefault(self.why_not(name) or "", []).append(name)
        texts = [
            f"Left out: {some(names, 4)}. {'Each' if len(names) > 1 else 'It'} {reason}"
            for reason, names in reasons.items()
        ]
        if isinstance(self.places, Patches) and (others := max(map(self.places.others, self.main))):
            texts.append(f"Class and register tokens ({others} a picture) are no rows.")
        return [Note(text) for text in texts]
