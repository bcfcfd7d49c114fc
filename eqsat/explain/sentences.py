"""What a rule does, in words that need no knowledge of the rules."""

from fnmatch import fnmatch

# By the names of the rules. The first that fits counts.
SENTENCES = {
    "slice-before-* gather-before-* slice-into-* part-is-slice stride-is-*": "only the part that is used is computed",
    "expand-after-* tile-after-* repeat-after-* batch-into-rows": "it is computed once, and not for each copy",
    "gather-after-*": "each row is computed once, before the rows are gathered",
    "resize-after-* upsample-into-conv": "it is computed before the upsampling, on fewer pixels",
    "average-before-* sum-before-* pool-into-conv": "the items are pooled first, so there are fewer to work on",
    "contract* associate-* reshape-before-product unflatten-product": "the products are done in a cheaper order",
    "factor-left factor-right factor-conv": "products with a common factor are one product",
    "merge-products merge-convs merge-half-* concat-of-products concat-of-convs": "parallel layers run as one",
    "add-convs subtract-convs add-*skip-to-* summands-as-one-* enlarge-kernel": "branches that are added are one layer",
    "compose-convs pointwise-into-conv": "two layers in a row are one",
    "*-over-concat distribute-left distribute-right": "each part is multiplied by itself",
    "scale-into-* scale-*-conv shift-*-conv shift-*-weight norm-*-into-weight": "a constant goes into the weights",
    "drop-dead-channels *-zeros": "what is multiplied by zero is not computed",
    "skip-closed-rows route-to-*": "each item goes only through the layers that it chooses",
    "skip-*-keys": "masked keys are not scored",
    "guard-after-product value-bias-out": "it is applied to the attention's result, which is smaller",
    "drop-*key-bias softmax-ignores-*": "a shift that the softmax would cancel is left out",
    "position-before-softmax": "a softmax does not move the maximum",
    "extreme-before-* max-pool-before-*": "the maximum is taken first, so there are fewer items to work on",
    "inverse-*": "a system is solved, and no inverse is formed",
    "fuse-* *gelu swish hard-s* softmax rms-norm* layer-norm* rotary": "several steps run as one kernel",
    "*transpose* *reshape* flip-* flatten-* unflatten": "less data is moved around",
}


def sentence(rule: str) -> str | None:
    return next((text for names, text in SENTENCES.items() if any(fnmatch(rule, x) for x in names.split())), None)
