/*
 * Finding the model for a route whose path names none. Only the pool reads a body, and only the
 * loop thread chooses a model, so in general that takes two jobs. One is enough if the query names
 * the model or only one can do the task: the body can then only agree, or be wrong.
 */
#include <string.h>

#include "proto/api/members.h"
#include "server/http/conditions.h"
#include "server/routes/handlers.h"

/* The models that have one of a set of tasks. */
typedef struct {
    size_t count;
    const q8_entry *any;
} candidates;

static candidates find_candidates(const q8_catalog *catalog, unsigned tasks)
{
    candidates found = {0};
    for (size_t task = 0; task < Q8_LENGTH(catalog->by_task); task++) {
        const q8_list *list = &catalog->by_task[task];
        if (tasks >> task & 1 && list->count) {
            found.count += list->count;
            found.any = Q8_OWNER(list->first, q8_entry, task_link);
        }
    }
    return found;
}

static q8_name_list candidate_names(const q8_catalog *catalog, unsigned tasks)
{
    q8_name_list names = {0};
    for (size_t task = 0; task < Q8_LENGTH(catalog->by_task); task++) {
        q8_link *link = tasks >> task & 1 ? catalog->by_task[task].first : NULL;
        for (; link && names.length < sizeof names.text; link = link->next)
            q8_name_list_add(&names, Q8_OWNER(link, q8_entry, task_link)->name);
    }
    return names;
}

static bool has_task(const q8_model *model, unsigned tasks)
{
    return model && model->text && tasks >> model->text->task & 1;
}

/* `model` is the one that has the name, or NULL. `choices` lists those that would do. */
static q8_status refuse_name(const char *name, const q8_model *model, const char *choices,
                             q8_error *err)
{
    const char *advice = *choices ? "this route can use " : "no loaded model suits this route";
    if (!model)
        return q8_fail(err, Q8_ENOTFOUND, "there is no model '%.140s' in service; %s%s", name,
                       advice, choices);
    const char *why = q8_model_why_no_texts(model);
    if (why)
        return q8_fail(err, Q8_ETASK, "model '%s' does not take texts. %s", name, why);
    if (!model->text)
        return q8_fail(err, Q8_ETASK, "model '%s' does not take texts; %s%s", name, advice,
                       choices);
    return q8_fail(err, Q8_ETASK, "the task of model '%s' is to %s; %s%s", name,
                   q8_word_name(q8_task_words, (int)model->text->task), advice, choices);
}

/* `name` may be NULL. */
static q8_status choose(q8_request *request, const char *name, unsigned tasks, q8_error *err)
{
    const q8_catalog *catalog = &request->http->store->catalog;
    const candidates found = find_candidates(catalog, tasks);
    if (!name && found.count == 0)
        return q8_fail(err, Q8_ENOTFOUND,
                       "no loaded model suits this route; GET /v1/models shows the task of each "
                       "text model, and --models FOLDER loads one");
    if (!name && found.count > 1)
        return q8_fail(err, Q8_EMISSING,
                       "%zu models suit this route, so name one with \"model\" or ?model=: %s",
                       found.count, candidate_names(catalog, tasks).text);
    const q8_entry *entry = name ? q8_catalog_find(catalog, name) : found.any;
    q8_model *model = entry ? entry->model : NULL;
    if (!has_task(model, tasks))
        return refuse_name(name, model, candidate_names(catalog, tasks).text, err);
    request->model = q8_model_retain(model);
    request->parameters[0] = model->name;
    return q8_check_conditions(request, model->checksum, err);
}

/* ---- Names. An empty one is none, and an organisation before it is ignored. ---- */

static const char *bare_name(const char *given)
{
    const char *slash = strrchr(given, '/');
    return slash ? slash + 1 : *given ? given : NULL;
}

static q8_status name_in_query(q8_request *request, const char **name, q8_error *err)
{
    static const char key[] = "model=";
    *name = NULL;
    for (const char *pair = request->query; *pair; pair += strspn(pair, "&")) {
        const size_t length = strcspn(pair, "&");
        if (q8_starts_with(pair, length, key)) {
            char *given = NULL;
            if (*name)
                return q8_fail(err, Q8_EINVAL, "query: 'model' is given more than once");
            Q8_TRY_IN(q8_percent_decode(&request->arena, pair + strlen(key), length - strlen(key),
                                        true, &given, err),
                      err, "query: model");
            *name = bare_name(given);
        }
        pair += length;
    }
    return Q8_OK;
}

static q8_status name_in_body(const q8_request *request, const char **name, q8_error *err)
{
    enum { LONGEST_WITH_PREFIX = 4096 };
    const q8_value *root = &request->call.body.root;
    const q8_value *member = q8_member_given(root, "model");
    const char *given = "";
    if (member)
        Q8_TRY(q8_member_string(root, "model", &given, err));
    if (member && member->length > LONGEST_WITH_PREFIX)
        return q8_fail(err, Q8_EINVAL, "model: the name has %zu bytes", member->length);
    *name = bare_name(given);
    return Q8_OK;
}

q8_status q8_choose_model(q8_request *request, unsigned tasks, q8_error *err)
{
    const char *name;
    Q8_TRY(name_in_query(request, &name, err));
    return choose(request, name, tasks, err);
}

/* ---- Stages, whose context is the request ---- */

static q8_status read_body(void *context, q8_error *err)
{
    q8_request *request = context;
    return q8_dialect_read(&request->call, err);
}

static q8_status check_body_agrees_with_query(void *context, q8_error *err)
{
    const q8_request *request = context;
    const char *name;
    Q8_TRY(name_in_body(request, &name, err));
    if (!name || strcmp(name, request->model->name) == 0)
        return Q8_OK;
    return q8_fail(err, Q8_EINVAL, "the body names the model '%.140s', but ?model= names '%s'",
                   name, request->model->name);
}

static q8_status check_body_names_no_other(void *context, q8_error *err)
{
    q8_request *request = context;
    const q8_runtime *runtime = request->call.runtime;
    const char *name;
    Q8_TRY(name_in_body(request, &name, err));
    if (!name || strcmp(name, request->model->name) == 0)
        return Q8_OK;
    request->parameters[0] = NULL; /* the failure is not counted as that model's */
    q8_model *named = runtime->find_model(runtime->context, name);
    const q8_status status = refuse_name(name, named, request->model->name, err);
    q8_model_release(named);
    return status;
}

q8_status q8_choose_model_with_body(q8_request *request, unsigned tasks, q8_error *err)
{
    q8_passes *passes = &request->job.passes;
    const char *name;
    if (request->has_computed) {
        Q8_TRY(name_in_body(request, &name, err));
        return choose(request, name, tasks, err);
    }
    Q8_TRY(name_in_query(request, &name, err));
    Q8_TRY(q8_receive_call(request, err));
    Q8_TRY(q8_passes_then(passes, read_body, request, err));
    if (!name && find_candidates(&request->http->store->catalog, tasks).count != 1)
        return q8_request_compute(request, request->route->handle, err);
    Q8_TRY(choose(request, name, tasks, err));
    return q8_passes_then(passes, name ? check_body_agrees_with_query : check_body_names_no_other,
                          request, err);
}
