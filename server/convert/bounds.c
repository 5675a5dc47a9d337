/* q8d convert --max-error and --min-agreement. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/convert/check.h"

static q8_status read_percent(const char *flag, const char *text, double *percent, q8_error *err)
{
    char *end;
    *percent = strtod(text, &end);
    if (end == text || (*end && strcmp(end, "%") != 0) || !isfinite(*percent) || *percent < 0)
        return q8_fail(err, Q8_EINVAL, "%s: '%.40s' is not a percentage", flag, text);
    return Q8_OK;
}

q8_status q8_bounds_read(const char *max_error, const char *min_agreement, q8_bounds *bounds,
                         q8_error *err)
{
    *bounds = (q8_bounds){.has_max_error = max_error, .has_min_agreement = min_agreement};
    if (max_error)
        Q8_TRY(read_percent("--max-error", max_error, &bounds->max_error, err));
    if (!min_agreement)
        return Q8_OK;
    Q8_TRY(read_percent("--min-agreement", min_agreement, &bounds->min_agreement, err));
    const double least = bounds->min_agreement;
    if (least > 100)
        return q8_fail(err, Q8_EINVAL, "--min-agreement: %g is over 100 percent", least);
    if (least > 0 && least <= 1 && !strchr(min_agreement, '%'))
        return q8_fail(err, Q8_EINVAL,
                       "--min-agreement: is in percent, and %g looks like a fraction; write %g, or "
                       "%g%% if you mean that",
                       least, 100 * least, least);
    return Q8_OK;
}

/* Both are written so that NaN does not meet a bound. */
static bool meets_error(const q8_bounds *bounds, const q8_outcome *outcome)
{
    return !bounds->has_max_error || q8_outcome_error(outcome) <= bounds->max_error;
}

static bool meets_agreement(const q8_bounds *bounds, const q8_outcome *outcome, size_t rows)
{
    return !bounds->has_min_agreement ||
           q8_outcome_agreement(outcome, rows) >= bounds->min_agreement;
}

/* The precisions are in the order of their cost. */
static const char *first_to_pass(const q8_bounds *bounds, const q8_check *check)
{
    for (size_t i = 0; i < Q8_PRECISIONS; i++) {
        const q8_outcome *outcome = &check->outcomes[i];
        if (outcome->name && !outcome->failure && meets_error(bounds, outcome) &&
            meets_agreement(bounds, outcome, check->rows))
            return outcome->name;
    }
    return NULL;
}

q8_status q8_bounds_judge(const q8_bounds *bounds, const q8_check *check, q8_error *err)
{
    if (bounds->has_min_agreement && check->width < 2)
        return q8_fail(err, Q8_EINVAL,
                       "--min-agreement: the model has one output column, and so no top-1 "
                       "agreement; use --max-error, or give a classifier its two --labels");
    char error[96] = "";
    char agreement[96] = "";
    if (!meets_error(bounds, check->written))
        snprintf(error, sizeof error, "the error %.3f%% is over --max-error %g%%",
                 q8_outcome_error(check->written), bounds->max_error);
    if (!meets_agreement(bounds, check->written, check->rows))
        snprintf(agreement, sizeof agreement,
                 "the top-1 agreement %.2f%% is under --min-agreement %g%%",
                 q8_outcome_agreement(check->written, check->rows), bounds->min_agreement);
    if (!*error && !*agreement)
        return Q8_OK;
    const char *joint = *error && *agreement ? ", and " : "";
    const char *passing = first_to_pass(bounds, check);
    if (passing)
        return q8_fail(err, Q8_EINVAL, "%s%s%s; --precision %s would pass", error, joint, agreement,
                       passing);
    if (check->has_codes)
        return q8_fail(err, Q8_EINVAL,
                       "%s%s%s; no --precision would pass, but weights came already quantized; "
                       "convert again from the float weights",
                       error, joint, agreement);
    return q8_fail(err, Q8_EINVAL, "%s%s%s; no --precision would pass%s", error, joint, agreement,
                   q8_check_is_far_off(check) ? ", and even float32 is far from --expect" : "");
}
