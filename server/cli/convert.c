/* q8d convert: makes offline the model file that the server would make of the same input. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernels/isa/isa.h"
#include "proto/import/document.h"
#include "proto/import/load.h"
#include "proto/model/model_file.h"
#include "server/cli/flags.h"
#include "server/convert/check.h"
#include "server/disk/files.h"
#include "server/disk/folder.h"
#include "server/disk/source.h"

/* The flags that stand for the query of a PUT. */
enum { LAYERS, STEPS, INPUTS, OUTPUTS, LABELS, LAYOUT, SCALING, PRECISION, QUERY_TEXTS };
static const char *const query_keys[QUERY_TEXTS] = {"layers",         "steps",    "inputs",
                                                    "outputs",        "labels",   "weight_layout",
                                                    "weight_scaling", "precision"};

typedef struct {
    const char *output, *samples, *expected, *max_error, *min_agreement;
    const char *query[QUERY_TEXTS];
    bool drops_unused;
} convert_settings;

static q8_status add_to_query(q8_arena *arena, const char *key, const char *text, q8_value *query,
                              q8_error *err)
{
    q8_value value;
    Q8_TRY_IN(q8_value_from_query(arena, text, &value, err), err, "%s", key);
    q8_fields_put(query, key, &value);
    return Q8_OK;
}

static q8_status make_query(q8_arena *arena, const convert_settings *settings, q8_value *query,
                            q8_error *err)
{
    Q8_TRY(q8_fields_new(arena, QUERY_TEXTS + 1, query, err));
    for (size_t i = 0; i < QUERY_TEXTS; i++) {
        if (settings->query[i])
            Q8_TRY(add_to_query(arena, query_keys[i], settings->query[i], query, err));
    }
    return settings->drops_unused ? add_to_query(arena, "drop_unused", "true", query, err) : Q8_OK;
}

/* ---- The output ---- */

/* Renaming would replace a device or a folder's name as readily as a file. */
static q8_status check_output(q8_arena *arena, const char *path, q8_error *err)
{
    struct stat info;
    if (stat(path, &info) == 0 && !S_ISREG(info.st_mode))
        return q8_fail(err, Q8_EINVAL, "the output '%s' is not a regular file", path);
    const char *folder = q8_parent_path(arena, path, err);
    Q8_TRY_ALLOC(folder, err);
    return access(folder, W_OK) == 0 ? Q8_OK : q8_file_error(err, "write to", folder);
}

/* The temporary name is hidden, so that a server that scans the folder meanwhile skips it. */
static q8_status write_atomically(q8_arena *arena, const char *path, const q8_chunk *chunks,
                                  q8_error *err)
{
    const int folder_length = (int)(q8_base_name(path) - path);
    const char *temporary =
        q8_sprintf(arena, err, "%.*s.q8d-convert-%ld", folder_length, path, (long)getpid());
    Q8_TRY_ALLOC(temporary, err);
    /* An interrupt waits, so that it leaves no temporary file behind. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    q8_status status = q8_file_write(AT_FDCWD, temporary, chunks, err);
    if (status == Q8_OK && rename(temporary, path) != 0)
        status = q8_file_error(err, "create", path);
    if (status != Q8_OK)
        unlink(temporary);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return status == Q8_OK ? Q8_OK : q8_fail_in(err, "%s is unchanged", path);
}

static q8_status write_model(q8_converter *converter, const char *path, q8_output *report,
                             q8_error *err)
{
    q8_output file = {.arena = &converter->arena};
    Q8_TRY(q8_model_file_write(&converter->passes, converter->model, &file, err));
    Q8_TRY(q8_progress_finish(&converter->passes, "Writing", err));
    Q8_TRY(q8_output_status(&file, err));
    q8_progress_show("Writing", path);
    Q8_TRY(write_atomically(&converter->arena, path, file.first, err));
    q8_output_printf(report, "\nWrote %s: %zu bytes, checksum %s\n", path, q8_output_size(&file),
                     converter->model->checksum);
    return Q8_OK;
}

/* ---- The inputs ---- */

static q8_status read_inputs(q8_converter *converter, q8_strings paths, const char *output,
                             q8_body *body, q8_error *err)
{
    q8_checkpoint *checkpoint = q8_alloc_zeroed(&converter->arena, 1, sizeof *checkpoint, err);
    Q8_TRY_ALLOC(checkpoint, err);
    checkpoint->arena = &converter->arena;
    for (size_t i = 0; i < paths.count; i++) {
        q8_progress_show("Reading", paths.items[i]);
        Q8_TRY(q8_checkpoint_read(checkpoint, paths.items[i], err));
    }
    for (size_t i = 0; i < checkpoint->paths_read.count; i++) {
        if (q8_is_same_file(output, checkpoint->paths_read.items[i]))
            return q8_fail(err, Q8_ECONFLICT, "the output would replace the input '%s'",
                           checkpoint->paths_read.items[i]);
    }
    Q8_TRY(q8_checkpoint_parse(&converter->passes, checkpoint, body, err));
    return q8_progress_finish(&converter->passes, "Reading", err);
}

/* A layer's bias may lie in another shard than its weight, and nothing would show its absence. */
static void note_missing_shards(q8_strings paths, q8_output *report)
{
    size_t given = 0;
    size_t total = 0;
    for (size_t i = 0; i < paths.count; i++) {
        const char *name = q8_base_name(paths.items[i]);
        if (q8_name_matches(name, Q8_SHARD_FILE)) {
            given++;
            total = strtoul(strrchr(name, '-') + 1, NULL, 10);
        }
    }
    if (given < total)
        q8_output_printf(report,
                         "\nOnly %zu of %zu shards were read, so a bias may be missing; name their "
                         "folder to read all.\n",
                         given, total);
}

/* The report and the check compare with the weights as float32. */
static q8_status convert_weights(q8_converter *converter, q8_error *err)
{
    for (size_t i = 0; i < converter->original.slot_count; i++) {
        q8_tensor *tensor = (q8_tensor *)converter->original.slots[i].tensor;
        if (tensor)
            Q8_TRY(q8_tensor_convert(&converter->passes, tensor, err));
    }
    return q8_progress_finish(&converter->passes, "Measuring", err);
}

/* Reads the document again with this setting, to see what each layer would get. */
static q8_status try_precision(q8_converter *converter, const q8_body *body, const q8_value *query,
                               q8_precision precision, q8_arena *arena, q8_error *err)
{
    q8_document document;
    q8_graph other;
    Q8_TRY(q8_document_read(arena, body, query, &document, err));
    /* As a default, it may apply to nothing; but then int8 would yield to a file's floats. */
    document.states_precision = false;
    document.has_default_precision = true;
    document.precision = precision;
    document.keeps_floats &= precision != Q8_PRECISION_INT8;
    Q8_TRY(q8_document_graph(&(q8_passes){.arena = arena}, &document, NULL, NULL, &other, err));
    int *next = converter->layer_precisions[precision] =
        q8_alloc(&converter->arena, other.step_count * sizeof *next, err);
    Q8_TRY_ALLOC(next, err);
    for (size_t i = 0; i < other.step_count; i++) {
        if (q8_step_operand(&other.steps[i], "precision"))
            *next++ = q8_step_word(&other.steps[i], "precision");
    }
    return Q8_OK;
}

static q8_status read_original(q8_converter *converter, const q8_body *body, const q8_value *query,
                               q8_error *err)
{
    q8_document document;
    Q8_TRY(q8_document_read(&converter->arena, body, query, &document, err));
    Q8_TRY(q8_document_graph(&converter->passes, &document, NULL, NULL, &converter->original, err));
    converter->notes = document.notes;
    converter->scaling = document.scaling;
    Q8_TRY(q8_progress_finish(&converter->passes, "Measuring", err));

    for (q8_precision precision = 0; precision < (int)Q8_PRECISIONS; precision++) {
        q8_arena arena = {0};
        const q8_status status = try_precision(converter, body, query, precision, &arena, err);
        q8_arena_release(&arena);
        Q8_TRY(status);
    }

    const size_t slot_count = converter->original.slot_count;
    Q8_TRY(q8_classifier_widen(&converter->original, document.labels.count, err));
    converter->is_widened = converter->original.slot_count != slot_count;
    return Q8_OK;
}

static q8_status load_model(q8_converter *converter, const convert_settings *settings,
                            q8_strings inputs, q8_error *err)
{
    q8_value query;
    q8_body body;
    Q8_TRY(make_query(&converter->arena, settings, &query, err));
    Q8_TRY(read_inputs(converter, inputs, settings->output, &body, err));
    Q8_TRY(q8_model_load(&converter->passes, &converter->engine, NULL, &body, &query,
                         Q8_USUAL_PRECISION, &converter->model, err));
    Q8_TRY(q8_progress_finish(&converter->passes, "Quantizing", err));
    Q8_TRY(read_original(converter, &body, &query, err));
    return convert_weights(converter, err);
}

/* ---- The command ---- */

/* What the flags of the check name. */
typedef struct {
    q8_body samples, expected;
    q8_bounds bounds;
} check_inputs;

/* What the readers advise for a foreign file is meant for a model or a request, not for samples. */
static q8_status read_arrays(q8_converter *converter, const char *path, const char *output,
                             q8_body *body, q8_error *err)
{
    static const char advice[] = "save the array with numpy.save, or several with numpy.savez";
    if (q8_is_folder(path))
        return q8_fail(err, Q8_EFORMAT, "'%s' is a folder; %s", path, advice);
    const q8_status status = read_inputs(converter, (q8_strings){&path, 1}, output, body, err);
    const bool is_foreign = status == Q8_EFORMAT || status == Q8_EMALFORMED;
    if ((is_foreign && !q8_has_model_extension(path)) ||
        (status == Q8_OK && body->format == Q8_FORMAT_ONNX))
        return q8_fail(err, is_foreign ? status : Q8_EFORMAT,
                       "'%s' is not .npy, .npz, safetensors or JSON; load it in Python, and %s",
                       path, advice);
    return status;
}

static q8_status read_bounds(const convert_settings *settings, q8_bounds *bounds, q8_error *err)
{
    const char *dependent = settings->expected        ? "--expect"
                            : settings->max_error     ? "--max-error"
                            : settings->min_agreement ? "--min-agreement"
                                                      : NULL;
    if (!settings->samples)
        return dependent ? q8_fail(err, Q8_EMISSING, "%s needs --check SAMPLES.npy", dependent)
                         : Q8_OK;
    return q8_bounds_read(settings->max_error, settings->min_agreement, bounds, err);
}

/* The model comes first, since no file of samples would suit one that takes texts. */
static q8_status read_check_inputs(q8_converter *converter, const convert_settings *settings,
                                   check_inputs *given, q8_error *err)
{
    const char *samples = settings->samples;
    const char *expected = settings->expected;
    if (converter->model->text)
        return q8_fail(
            err, Q8_EINVAL,
            "--check: is not for a model that takes texts; convert it again with --precision "
            "float32, serve both files, and compare their answers to your texts");
    Q8_TRY_IN(read_arrays(converter, samples, settings->output, &given->samples, err), err,
              "--check");
    if (expected)
        Q8_TRY_IN(read_arrays(converter, expected, settings->output, &given->expected, err), err,
                  "--expect");
    return Q8_OK;
}

/* A model that misses a bound fails, and has its report all the same. */
static q8_status convert(q8_converter *converter, const convert_settings *settings,
                         q8_strings inputs, q8_output *report, bool *misses_bound, q8_error *err)
{
    const q8_isa *faulty;
    check_inputs given;
    q8_check check;
    Q8_TRY(q8_isa_choose(NULL, &converter->engine.isa, &faulty, err));
    Q8_TRY(check_output(&converter->arena, settings->output, err));
    Q8_TRY(read_bounds(settings, &given.bounds, err));
    Q8_TRY(load_model(converter, settings, inputs, err));
    if (settings->samples)
        Q8_TRY(read_check_inputs(converter, settings, &given, err));
    Q8_TRY(q8_convert_report(converter, report, err));
    note_missing_shards(inputs, report);
    if (settings->samples) {
        const q8_body *expected = settings->expected ? &given.expected : NULL;
        Q8_TRY_IN(q8_check_run(converter, &given.samples, expected, &check, err), err, "--check");
        q8_check_report(converter, &check, report);
        *misses_bound = q8_bounds_judge(&given.bounds, &check, err) != Q8_OK;
    }
    q8_convert_report_notes(converter, report);
    return *misses_bound ? q8_fail_in(err, "nothing was written")
                         : write_model(converter, settings->output, report, err);
}

static q8_status run_convert(void *context, q8_strings inputs, q8_error *err)
{
    const convert_settings *settings = context;
    if (inputs.count == 0 || !settings->output)
        return q8_fail(err, Q8_EMISSING, "expected q8d convert IN... -o OUT.safetensors");
    q8_converter converter = {.passes.arena = &converter.arena};
    q8_output report = {.arena = &converter.arena};
    bool misses_bound = false;
    const bool is_done =
        convert(&converter, settings, inputs, &report, &misses_bound, err) == Q8_OK;
    const char *text = is_done || misses_bound ? q8_output_join(&report, err) : NULL;
    q8_progress_clear();
    if (text)
        fputs(text, stdout);
    fflush(stdout); /* before any message on standard error */
    q8_model_release(converter.model);
    q8_arena_release(&converter.arena);
    return is_done && text ? Q8_OK : q8_failure(err);
}

#define FIELD(name) offsetof(convert_settings, name)

static const q8_flag flags[] = {
    {"output", Q8_FLAG_TEXT, FIELD(output), "FILE", .help = "The model file to write",
     .letter = 'o'},
    {"layers", Q8_FLAG_TEXT, FIELD(query[LAYERS]), "LIST",
     .help = "Layers and operators in order, as in fc1,relu,fc2,softmax"},
    {"steps", Q8_FLAG_TEXT, FIELD(query[STEPS]), "JSON", .help = "The steps in full instead"},
    {"inputs", Q8_FLAG_TEXT, FIELD(query[INPUTS]), "LIST",
     .help = "Names in the steps that requests supply"},
    {"outputs", Q8_FLAG_TEXT, FIELD(query[OUTPUTS]), "LIST",
     .help = "Names in the steps that replies hold"},
    {"labels", Q8_FLAG_TEXT, FIELD(query[LABELS]), "LIST",
     .help = "One for each output, with commas or as JSON"},
    {"weight-layout", Q8_FLAG_TEXT, FIELD(query[LAYOUT]), "WORD",
     .help = "out_in (the default), or in_out as Keras and GPT-2 have it"},
    {"weight-scaling", Q8_FLAG_TEXT, FIELD(query[SCALING]), "WORD",
     .help = "What gets a scale: output (the default), or tensor"},
    {"precision", Q8_FLAG_TEXT, FIELD(query[PRECISION]), "WORD",
     .help = "int8, rotated or float32; the default depends on the kind of model"},
    {"drop-unused", Q8_FLAG_SWITCH, FIELD(drops_unused),
     .help = "Leave out the tensors that no step uses"},
    {"check", Q8_FLAG_TEXT, FIELD(samples), "SAMPLES.npy",
     .help = "Compare each precision with float32 on these inputs"},
    {"expect", Q8_FLAG_TEXT, FIELD(expected), "OUTPUTS.npy",
     .help = "Compare with your framework's outputs for them instead", .is_single = true},
    {"max-error", Q8_FLAG_TEXT, FIELD(max_error), "PERCENT",
     .help = "Fail and write nothing if the check's error is higher", .is_single = true},
    {"min-agreement", Q8_FLAG_TEXT, FIELD(min_agreement), "PERCENT",
     .help = "The same if its top-1 agreement is lower", .is_single = true},
    {0},
};

const q8_command q8_command_convert = {
    .name = "convert",
    .operands = "IN... -o OUT.safetensors",
    .help = "Quantize files or a checkpoint folder into a model file, and report the error.",
    .flags = flags,
    .settings_size = sizeof(convert_settings),
    .max_operands = SIZE_MAX,
    .run = run_convert,
};
