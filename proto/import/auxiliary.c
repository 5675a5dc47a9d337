#include "proto/import/auxiliary.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "proto/base/bytes.h"

#define PACKED                                                                        \
    "the weight is packed for GPTQ, AWQ or another low-bit method, which q8d cannot " \
    "unpack; use the checkpoint that it was quantized from"
#define ADAPTED                                                                          \
    "the layer has a LoRA adapter, which q8d does not apply; merge it first, as PEFT's " \
    "merge_and_unload() does"
#define SCALES "scale scales scale_w* w_scale weight*scale* kernel*scale*"

/* The first row that fits counts. Names are those within the layer. */
static const struct {
    const char *tensor;
    const char *weight; /* or NULL for any */
    bool only_if_unscaled;
    q8_loss loss;
    const char *reason;
} auxiliaries[] = {
    {"weight_format num_batches_tracked _extra_state classes_ n_*_ feature_names_in_", NULL, false,
     Q8_LOSS_NONE, NULL},
    {"input_scale input_zero_point output_scale output_zero_point", NULL, false, Q8_LOSS_SLIGHT,
     "q8d does not apply calibrated scales of activations, and scales each input row as it "
     "comes, so results differ from the calibrated model's, most where that one clips"},
    {"SCB", NULL, true, Q8_LOSS_FATAL,
     "without this scale of bitsandbytes the weight is unscaled codes; save SCB / 127 in its "
     "place, under the weight's name followed by _scale"},
    {"scale weight_scale kernel_scale", "*_quantized", true, Q8_LOSS_FATAL,
     "under ONNX Runtime's names the weight is unscaled codes; take _quantized off its name, and "
     "for a MatMul give weight_layout=in_out"},
    {"qzeros scales g_idx weight_scale weight_shape", "qweight weight_packed", false, Q8_LOSS_FATAL,
     PACKED},
    {"weight.absmax weight.quant_map weight.quant_state.*", NULL, true, Q8_LOSS_FATAL, PACKED},
    {"weight_scale_inv", NULL, false, Q8_LOSS_FATAL,
     "without these FP8 scales the weight is unscaled; multiply each block of it by its scale, "
     "and save the floats alone"},
    {SCALES, NULL, true, Q8_LOSS_FATAL,
     "without it the weight is unscaled codes; a factor for the codes must have the weight's name "
     "followed by _scale"},
    {SCALES, NULL, false, Q8_LOSS_DOUBTFUL,
     "that scale is not applied; if the weight holds codes as floats, multiply them by it first"},
    {"weight_g", "weight_v", false, Q8_LOSS_FATAL,
     "under weight_norm the weight is only a direction; call "
     "torch.nn.utils.remove_weight_norm() before saving"},
    {"weight_mask", "weight_orig", false, Q8_LOSS_FATAL,
     "without its mask the weight is not pruned; call torch.nn.utils.prune.remove() before saving"},
    {"weight_u", "weight_orig", false, Q8_LOSS_FATAL,
     "under spectral_norm the weight is not yet divided; call "
     "torch.nn.utils.remove_spectral_norm() before saving"},
    {"parametrizations.weight.*", "parametrizations.weight.*", false, Q8_LOSS_FATAL,
     "the real weight is computed from several tensors; call "
     "torch.nn.utils.parametrize.remove_parametrizations() before saving"},
    {"lora_*", "base_layer.weight", false, Q8_LOSS_DOUBTFUL, ADAPTED},
    {"lora_*", NULL, false, Q8_LOSS_DOUBTFUL, ADAPTED},
    {"running_mean running_var moving_mean moving_variance", NULL, false, Q8_LOSS_FATAL,
     "this is a BatchNorm; " Q8_BATCH_NORM_ADVICE},
    {"bias bias_quantized intercept_ beta", NULL, false, Q8_LOSS_DOUBTFUL,
     "the layer runs without its bias; name it as \"bias\" in the layer's step"},
};

bool q8_name_is_among(const char *name, const char *patterns)
{
    while (*patterns) {
        const size_t length = strcspn(patterns, " ");
        if (*patterns == '*' || *patterns == *name) {
            char pattern[48];
            snprintf(pattern, sizeof pattern, "%.*s", (int)length, patterns);
            if (fnmatch(pattern, name, 0) == 0)
                return true;
        }
        patterns += length + (patterns[length] == ' ');
    }
    return false;
}

const char *q8_name_leaf(const char *name)
{
    const char *leaf = name + strlen(name);
    while (leaf > name && leaf[-1] != '.' && leaf[-1] != '/')
        leaf--;
    return leaf;
}

static size_t without_ending(const char *text, size_t length, const char *ending)
{
    return length - (q8_ends_with(text, length, ending) ? strlen(ending) : 0);
}

q8_weight_name q8_weight_name_of(const char *text)
{
    static const char *const wrappers[] = {"weight.", "parametrizations.", "base_layer."};
    const char *leaf = q8_name_leaf(text);
    if (!q8_name_is_among(leaf, "weight weight_* kernel kernel_* qweight original* _data coef_"))
        return (q8_weight_name){text, without_ending(text, strlen(text), "_quantized"), false};
    size_t length = (size_t)(leaf - text);
    for (size_t i = 0; i < Q8_LENGTH(wrappers); i++)
        length = without_ending(text, length, wrappers[i]);
    return (q8_weight_name){text, length, true};
}

/* The rest of a tensor's name after the weight's layer, or NULL if it lies elsewhere. */
static const char *name_within(q8_weight_name weight, const char *tensor)
{
    const char *rest =
        strncmp(tensor, weight.text, weight.layer_length) ? NULL : tensor + weight.layer_length;
    if (weight.is_in_module)
        return rest;
    if (rest && *rest && strchr("._/", *rest))
        return rest + 1;
    return strpbrk(weight.text, "./") || strpbrk(tensor, "./") ? NULL : tensor;
}

q8_loss q8_auxiliary_loss(q8_weight_name weight, bool is_unscaled, const char *tensor,
                          const char **reason)
{
    const char *name = name_within(weight, tensor);
    if (!name)
        return Q8_LOSS_NONE;
    for (size_t i = 0; i < Q8_LENGTH(auxiliaries); i++) {
        if ((is_unscaled || !auxiliaries[i].only_if_unscaled) &&
            q8_name_is_among(name, auxiliaries[i].tensor) &&
            (!auxiliaries[i].weight ||
             q8_name_is_among(weight.text + weight.layer_length, auxiliaries[i].weight))) {
            *reason = auxiliaries[i].reason;
            return auxiliaries[i].loss;
        }
    }
    *reason = "q8d does not know what it does to that layer; apply it to the weight before saving";
    const bool is_own = weight.is_in_module && weight.layer_length && !strpbrk(name, "./");
    return is_own ? Q8_LOSS_DOUBTFUL : Q8_LOSS_NONE;
}

static bool layer_has(const q8_value *tensors, const char *layer, const char *patterns)
{
    const size_t length = strlen(layer);
    for (size_t i = 0; i < tensors->count; i++) {
        const char *name = tensors->items[i].key;
        if (strncmp(name, layer, length) == 0 && name[length] == '.' &&
            q8_name_is_among(name + length + 1, patterns))
            return true;
    }
    return false;
}

const char *q8_explain_missing_weight(const q8_value *tensors, const char *layer)
{
    for (size_t i = 0; i < Q8_LENGTH(auxiliaries); i++) {
        if (auxiliaries[i].weight && layer_has(tensors, layer, auxiliaries[i].weight) &&
            layer_has(tensors, layer, auxiliaries[i].tensor))
            return auxiliaries[i].reason;
    }
    return NULL;
}
