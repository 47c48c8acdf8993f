/* A restricted unpickler. Like Python's, it is a stack machine with a memo, but it builds plain
 * values where Python would import a global and call it. */
#include "formats/pickle.h"

#include <stdlib.h>
#include <string.h>

/* The opcodes that Python's pickler writes for plain data under protocols 2 to 5. */
enum pickle_opcode {
    MARK = '(',
    EMPTY_TUPLE = ')',
    STOP = '.',
    BINFLOAT = 'G',
    BININT = 'J',
    BININT1 = 'K',
    BININT2 = 'M',
    NONE = 'N',
    BINPERSID = 'Q',
    REDUCE = 'R',
    BINSTRING = 'T',
    SHORT_BINSTRING = 'U',
    BINUNICODE = 'X',
    EMPTY_LIST = ']',
    APPEND = 'a',
    BUILD = 'b',
    GLOBAL = 'c',
    APPENDS = 'e',
    BINGET = 'h',
    LONG_BINGET = 'j',
    BINPUT = 'q',
    LONG_BINPUT = 'r',
    SETITEM = 's',
    TUPLE = 't',
    SETITEMS = 'u',
    EMPTY_DICT = '}',
    PROTO = 0x80,
    TUPLE1 = 0x85,
    TUPLE2 = 0x86,
    TUPLE3 = 0x87,
    NEWTRUE = 0x88,
    NEWFALSE = 0x89,
    LONG1 = 0x8a,
    SHORT_BINUNICODE = 0x8c,
    STACK_GLOBAL = 0x93,
    MEMOIZE = 0x94,
    FRAME = 0x95,
};

#define MAX_VALUES 4000000 /* bounds the memory that a small, malformed file can claim */

/* The globals that a pickle may name. An AS_PICKLE_GLOBAL value holds an index into this table. */
enum {
    REBUILD_TENSOR,
    REBUILD_WITH_DTYPE,
    REBUILD_PARAMETER,
    ORDERED_DICT,
    SCALAR,
    OLD_SCALAR,
    DTYPE,
    ENCODE
};
static const struct {
    const char *module, *name;
    int64_t element_bytes; /* of a storage type or a dtype */
    enum as_torch_kind kind;
} allowed_globals[] = {
    [REBUILD_TENSOR] = {"torch._utils", "_rebuild_tensor_v2"},
    [REBUILD_WITH_DTYPE] = {"torch._utils", "_rebuild_tensor_v3"},
    [REBUILD_PARAMETER] = {"torch._utils", "_rebuild_parameter"},
    [ORDERED_DICT] = {"collections", "OrderedDict"},
    [SCALAR] = {"numpy._core.multiarray", "scalar"},
    [OLD_SCALAR] = {"numpy.core.multiarray", "scalar"},
    [DTYPE] = {"numpy", "dtype"},
    [ENCODE] = {"_codecs", "encode"},
    {"torch", "LongStorage", 8, AS_TORCH_SIGNED},
    {"torch", "IntStorage", 4, AS_TORCH_SIGNED},
    {"torch", "ShortStorage", 2, AS_TORCH_SIGNED},
    {"torch", "CharStorage", 1, AS_TORCH_SIGNED},
    {"torch", "ByteStorage", 1, AS_TORCH_UNSIGNED},
    {"torch", "BoolStorage", 1},
    {"torch", "DoubleStorage", 8},
    {"torch", "FloatStorage", 4},
    {"torch", "HalfStorage", 2},
    {"torch", "BFloat16Storage", 2},
    {"torch.storage", "UntypedStorage", 1}, /* holds the dtypes below */
    {"torch", "uint16", 2, AS_TORCH_UNSIGNED},
    {"torch", "uint32", 4, AS_TORCH_UNSIGNED},
    {"torch", "uint64", 8, AS_TORCH_UNSIGNED},
};

struct unpickler {
    struct as_pickle *pickle;
    const char *next, *end;
    struct as_pickle_value stack, memo; /* used as lists; a NULL on the stack is a mark */
    size_t nvalues;
    struct as_error *err;
};

static bool fail_damaged(struct unpickler *u, const char *what)
{
    return as_fail(u->err, AS_BAD_INPUT, "the pickle is damaged: %s", what);
}

static const char *read_bytes(struct unpickler *u, uint64_t length)
{
    if ((u->pickle->is_truncated = length > (size_t)(u->end - u->next))) {
        as_error_set(u->err, AS_BAD_INPUT, "the pickle is cut short");
        return NULL;
    }
    u->next += length;
    return u->next - length;
}

static bool read_unsigned(struct unpickler *u, size_t size, uint64_t *value)
{
    const char *bytes = read_bytes(u, size);
    *value = 0;
    return bytes && memcpy(value, bytes, size);
}

static const char *read_string(struct unpickler *u, uint64_t length)
{
    const char *bytes = read_bytes(u, length);
    return bytes ? as_mem_arena_copy(&u->pickle->arena, bytes, length, u->err) : NULL;
}

static const char *read_line(struct unpickler *u)
{
    const char *newline = memchr(u->next, '\n', (size_t)(u->end - u->next));
    const char *line = read_string(u, (size_t)((newline ? newline : u->end) - u->next));
    return line && read_bytes(u, 1) ? line : NULL;
}

static bool append(struct unpickler *u, struct as_pickle_value *list, struct as_pickle_value *item)
{
    if (list->count == list->capacity) {
        struct as_pickle_value **items;
        list->capacity = 2 * list->capacity + 4;
        if (!AS_ARENA_NEW(&u->pickle->arena, items, list->capacity, u->err))
            return false;
        for (size_t i = 0; i < list->count; i++)
            items[i] = list->items[i];
        list->items = items;
    }
    list->items[list->count++] = item;
    return true;
}

static bool push(struct unpickler *u, struct as_pickle_value value)
{
    struct as_pickle_value *copy;
    if (++u->nvalues > MAX_VALUES)
        return as_fail(u->err, AS_TOO_LARGE, "the pickle holds over %d values", MAX_VALUES);
    if (!AS_ARENA_NEW(&u->pickle->arena, copy, 1, u->err))
        return false;
    *copy = value;
    return append(u, &u->stack, copy);
}

static struct as_pickle_value *top(struct unpickler *u)
{
    struct as_pickle_value *value = u->stack.count > 0 ? u->stack.items[u->stack.count - 1] : NULL;
    if (!value)
        fail_damaged(u, "a value is missing");
    return value;
}

static struct as_pickle_value *pop(struct unpickler *u)
{
    struct as_pickle_value *value = top(u);
    u->stack.count -= value != NULL;
    return value;
}

/* Pops the top `count` values into a list. With a count of 0, pops all above the last mark, and the
 * mark too. */
static bool pop_list(struct unpickler *u, size_t count, struct as_pickle_value *list)
{
    size_t end = u->stack.count, first = end;
    const size_t limit = count == 0 ? SIZE_MAX : count;
    while (first > 0 && u->stack.items[first - 1] && end - first < limit)
        first--;
    if (count == 0 ? first == 0 : end - first < count)
        return fail_damaged(u, "a value or a mark is missing");
    *list = (struct as_pickle_value){.type = AS_PICKLE_LIST};
    for (size_t i = first; i < end; i++)
        if (!append(u, list, u->stack.items[i]))
            return false;
    u->stack.count = first - (count == 0);
    return true;
}

static bool extend(struct unpickler *u, size_t count, enum as_pickle_type type)
{
    struct as_pickle_value items, *target;
    if (!pop_list(u, count, &items) || !(target = top(u)))
        return false;
    if (target->type != type || (type == AS_PICKLE_DICT && items.count % 2 != 0))
        return fail_damaged(u, "items are added to the wrong kind of value");
    for (size_t i = 0; i < items.count; i++)
        if (!append(u, target, items.items[i]))
            return false;
    return true;
}

static bool push_integer(struct unpickler *u, uint64_t size, bool is_signed)
{
    uint64_t bits;
    if (size > sizeof bits)
        return read_bytes(u, size) && push(u, (struct as_pickle_value){.type = AS_PICKLE_OTHER});
    if (!read_unsigned(u, size, &bits))
        return false;
    const bool needs_sign_extension = is_signed && size > 0 && size < sizeof bits;
    if (needs_sign_extension && bits >> (8 * size - 1))
        bits |= UINT64_MAX << (8 * size);
    return push(u, (struct as_pickle_value){.type = AS_PICKLE_INT, .integer = (int64_t)bits});
}

static bool push_string(struct unpickler *u, size_t length_size)
{
    uint64_t length;
    const char *string = read_unsigned(u, length_size, &length) ? read_string(u, length) : NULL;
    return string &&
           push(u, (struct as_pickle_value){
                       .type = AS_PICKLE_STRING, .integer = (int64_t)length, .string = string});
}

static bool push_float(struct unpickler *u, uint64_t bits)
{
    struct as_pickle_value value = {.type = AS_PICKLE_FLOAT};
    memcpy(&value.real, &bits, sizeof bits);
    return push(u, value);
}

static bool push_global(struct unpickler *u, const char *module, const char *name)
{
    for (size_t i = 0; i < AS_COUNT(allowed_globals); i++)
        if (strcmp(module, allowed_globals[i].module) == 0 &&
            strcmp(name, allowed_globals[i].name) == 0)
            return push(u,
                        (struct as_pickle_value){.type = AS_PICKLE_GLOBAL, .integer = (int64_t)i});
    return as_fail(u->err, AS_BAD_INPUT,
                   "the pickle asks for %.80s.%.80s, which is refused: only tensors and plain "
                   "containers are read, and nothing is executed",
                   module, name);
}

/* Whether `tuple` starts with values of these types. */
static bool starts_with(const struct as_pickle_value *tuple, const enum as_pickle_type *types,
                        size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (tuple->type != AS_PICKLE_LIST || i >= tuple->count || tuple->items[i]->type != types[i])
            return false;
    return true;
}

/* Returns the index of the first storage whose key is not less than `key`. */
static size_t lower_bound(const struct as_pickle *pickle, const char *key)
{
    size_t low = 0;
    for (size_t high = pickle->nstorages; low < high;) {
        size_t middle = (low + high) / 2;
        if (strcmp(pickle->storages[middle]->key, key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct as_torch_storage *as_pickle_storage(const struct as_pickle *pickle, const char *key)
{
    size_t slot = lower_bound(pickle, key);
    bool found = slot < pickle->nstorages && strcmp(pickle->storages[slot]->key, key) == 0;
    return found ? pickle->storages[slot] : NULL;
}

static struct as_torch_storage *add_storage(struct unpickler *u,
                                            struct as_torch_storage description)
{
    struct as_pickle *p = u->pickle;
    struct as_torch_storage *storage;
    if (!AS_GROW(p->storages, p->capacity, p->nstorages + 1, u->err) ||
        !AS_ARENA_NEW(&p->arena, storage, 1, u->err))
        return NULL;
    size_t slot = lower_bound(p, description.key);
    memmove(p->storages + slot + 1, p->storages + slot,
            (p->nstorages++ - slot) * sizeof(struct as_torch_storage *));
    *storage = description;
    return p->storages[slot] = storage;
}

/* The persistent id of a storage is the tuple ("storage", type, key, device, count). */
static bool push_storage(struct unpickler *u, const struct as_pickle_value *id)
{
    static const enum as_pickle_type types[] = {AS_PICKLE_STRING, AS_PICKLE_GLOBAL,
                                                AS_PICKLE_STRING, AS_PICKLE_STRING, AS_PICKLE_INT};
    if (!starts_with(id, types, AS_COUNT(types)))
        return fail_damaged(u, "a storage is described wrongly");
    struct as_torch_storage described = {
        .key = id->items[2]->string,
        .type = allowed_globals[id->items[1]->integer].name,
        .kind = allowed_globals[id->items[1]->integer].kind,
        .count = id->items[4]->integer,
        .element_bytes = allowed_globals[id->items[1]->integer].element_bytes,
        .position = -1,
    };
    if (described.element_bytes == 0 || described.count < 0 || described.count > INT64_MAX / 16)
        return fail_damaged(u, "a storage has no valid type or size");
    struct as_torch_storage *storage = as_pickle_storage(u->pickle, described.key);
    if (!storage && !(storage = add_storage(u, described)))
        return false;
    if (storage->type != described.type || storage->count != described.count)
        return fail_damaged(u, "a storage is described in two ways");
    return push(u, (struct as_pickle_value){.type = AS_PICKLE_STORAGE, .storage = storage});
}

static bool is_size(const struct as_pickle_value *value)
{
    return value->type == AS_PICKLE_INT && value->integer >= 0;
}

/* Advances *last to the last element of one more dimension. Returns false on overflow. */
static bool add_extent(int64_t *last, int64_t size, int64_t stride)
{
    int64_t extent;
    return !__builtin_mul_overflow(size - 1, stride, &extent) &&
           !__builtin_add_overflow(*last, extent, last);
}

static bool set_dtype(struct unpickler *u, const struct as_pickle_value *arguments,
                      struct as_torch_view *view)
{
    enum { POSITION = 6 };
    const struct as_pickle_value *dtype =
        arguments->count > POSITION ? arguments->items[POSITION] : NULL;
    if (!dtype || dtype->type != AS_PICKLE_GLOBAL || !allowed_globals[dtype->integer].element_bytes)
        return fail_damaged(u, "a tensor has no valid dtype");
    view->kind = allowed_globals[dtype->integer].kind;
    view->element_bytes = allowed_globals[dtype->integer].element_bytes;
    return view->storage->element_bytes == 1 || fail_damaged(u, "a tensor has two dtypes");
}

/* The arguments of _rebuild_tensor_v2 are (storage, offset, shape, strides, ...). Those of
 * _rebuild_tensor_v3 go on to a dtype. */
static bool push_tensor(struct unpickler *u, const struct as_pickle_value *arguments,
                        bool has_dtype)
{
    static const enum as_pickle_type types[] = {AS_PICKLE_STORAGE, AS_PICKLE_INT, AS_PICKLE_LIST,
                                                AS_PICKLE_LIST};
    struct as_torch_view *view;
    if (!starts_with(arguments, types, AS_COUNT(types)) ||
        arguments->items[2]->count != arguments->items[3]->count)
        return fail_damaged(u, "a tensor is described wrongly");
    if (arguments->items[2]->count > AS_PICKLE_MAX_RANK)
        return as_fail(u->err, AS_BAD_INPUT, "a tensor has over %d dimensions", AS_PICKLE_MAX_RANK);
    if (!AS_ARENA_NEW(&u->pickle->arena, view, 1, u->err))
        return false;
    const struct as_torch_storage *storage = arguments->items[0]->storage;
    *view = (struct as_torch_view){.storage = storage,
                                   .kind = storage->kind,
                                   .element_bytes = storage->element_bytes,
                                   .offset = arguments->items[1]->integer,
                                   .rank = (int)arguments->items[2]->count};
    if (has_dtype && !set_dtype(u, arguments, view))
        return false;

    int64_t last = view->offset;
    bool empty = false, valid = view->offset >= 0;
    for (int d = 0; valid && d < view->rank; d++) {
        const struct as_pickle_value *size = arguments->items[2]->items[d];
        const struct as_pickle_value *stride = arguments->items[3]->items[d];
        view->shape[d] = size->integer;
        view->strides[d] = stride->integer;
        empty |= size->integer == 0;
        valid =
            is_size(size) && is_size(stride) && add_extent(&last, size->integer, stride->integer);
    }
    if (!valid || (!empty && last >= storage->count * storage->element_bytes / view->element_bytes))
        return fail_damaged(u, "a tensor reaches outside its storage");
    if (empty) /* its offset is unchecked, and readers would compute an address from it */
        view->offset = 0;
    return push(u, (struct as_pickle_value){.type = AS_PICKLE_TENSOR, .view = view});
}

/* The arguments of a NumPy scalar are (dtype, bytes). Here the dtype is only its name, and the
 * bytes are Latin-1 text encoded as UTF-8. */
static bool push_scalar(struct unpickler *u, const struct as_pickle_value *arguments)
{
    static const enum as_pickle_type types[] = {AS_PICKLE_STRING, AS_PICKLE_STRING};
    if (!starts_with(arguments, types, AS_COUNT(types)))
        return fail_damaged(u, "a NumPy scalar is described wrongly");
    const char *dtype = arguments->items[0]->string;
    const unsigned char *next = (const unsigned char *)arguments->items[1]->string,
                        *end = next + arguments->items[1]->integer;
    uint64_t bits = 0;
    int count = 0;
    for (; next < end && count < 8; count++, next += 1 + (*next >= 0x80))
        bits |= (uint64_t)(unsigned char)(*next < 0x80 ? *next : *next << 6 | (next[1] & 0x3f))
                << (8 * count);
    return strcmp(dtype, "f8") == 0 && count == 8
               ? push_float(u, bits)
               : push(u, (struct as_pickle_value){.type = AS_PICKLE_OTHER});
}

/* The REDUCE opcode: builds the value that calling a global with these arguments would return. */
static bool reduce(struct unpickler *u)
{
    const struct as_pickle_value *arguments = pop(u), *function = arguments ? pop(u) : NULL;
    if (!function)
        return false;
    switch (function->type == AS_PICKLE_GLOBAL ? function->integer : -1) {
    case REBUILD_TENSOR:
    case REBUILD_WITH_DTYPE:
        return push_tensor(u, arguments, function->integer == REBUILD_WITH_DTYPE);
    case REBUILD_PARAMETER:
        return starts_with(arguments, (enum as_pickle_type[]){AS_PICKLE_TENSOR}, 1)
                   ? append(u, &u->stack, arguments->items[0])
                   : fail_damaged(u, "a parameter has no tensor");
    case ORDERED_DICT:
        return push(u, (struct as_pickle_value){.type = AS_PICKLE_DICT});
    case SCALAR:
    case OLD_SCALAR:
        return push_scalar(u, arguments);
    case DTYPE:
    case ENCODE:
        return starts_with(arguments, (enum as_pickle_type[]){AS_PICKLE_STRING}, 1)
                   ? append(u, &u->stack, arguments->items[0])
                   : fail_damaged(u, "a string is missing");
    default:
        return fail_damaged(u, "it calls something that is not a function");
    }
}

/* Python 3 numbers memo slots consecutively from 0 and Python 2 from 1, so one may be skipped. */
static bool memo_put(struct unpickler *u, uint64_t slot)
{
    if (slot > u->memo.count + 1)
        return fail_damaged(u, "its memo is out of order");
    while (u->memo.count <= slot)
        if (!append(u, &u->memo, NULL))
            return false;
    return (u->memo.items[slot] = top(u)) != NULL;
}

static bool memo_get(struct unpickler *u, uint64_t slot)
{
    if (slot >= u->memo.count || !u->memo.items[slot])
        return fail_damaged(u, "it refers to a value that it never stored");
    return append(u, &u->stack, u->memo.items[slot]);
}

static bool run_opcode(struct unpickler *u, enum pickle_opcode opcode)
{
    static const enum as_pickle_type strings[] = {AS_PICKLE_STRING, AS_PICKLE_STRING};
    struct as_pickle_value list, *value;
    const char *module, *name;
    uint64_t number;
    switch (opcode) {
    case PROTO:
    case FRAME:
        return read_bytes(u, opcode == PROTO ? 1 : 8);
    case MARK:
        return append(u, &u->stack, NULL);
    case NONE:
        return push(u, (struct as_pickle_value){.type = AS_PICKLE_OTHER});
    case BINFLOAT:
        return read_unsigned(u, 8, &number) && push_float(u, __builtin_bswap64(number));
    case NEWTRUE:
    case NEWFALSE:
        return push(u,
                    (struct as_pickle_value){.type = AS_PICKLE_INT, .integer = opcode == NEWTRUE});
    case BININT1:
    case BININT2:
        return push_integer(u, opcode == BININT1 ? 1 : 2, false);
    case BININT:
        return push_integer(u, 4, true);
    case LONG1:
        return read_unsigned(u, 1, &number) && push_integer(u, number, true);
    case SHORT_BINSTRING:
    case SHORT_BINUNICODE:
        return push_string(u, 1);
    case BINSTRING:
    case BINUNICODE:
        return push_string(u, 4);
    case EMPTY_TUPLE:
    case EMPTY_LIST:
        return push(u, (struct as_pickle_value){.type = AS_PICKLE_LIST});
    case EMPTY_DICT:
        return push(u, (struct as_pickle_value){.type = AS_PICKLE_DICT});
    case TUPLE:
    case TUPLE1:
    case TUPLE2:
    case TUPLE3:
        return pop_list(u, opcode == TUPLE ? 0 : opcode - TUPLE1 + 1, &list) && push(u, list);
    case APPEND:
    case APPENDS:
        return extend(u, opcode == APPEND ? 1 : 0, AS_PICKLE_LIST);
    case SETITEM:
    case SETITEMS:
        return extend(u, opcode == SETITEM ? 2 : 0, AS_PICKLE_DICT);
    case MEMOIZE:
        return memo_put(u, u->memo.count);
    case BINPUT:
    case LONG_BINPUT:
        return read_unsigned(u, opcode == BINPUT ? 1 : 4, &number) && memo_put(u, number);
    case BINGET:
    case LONG_BINGET:
        return read_unsigned(u, opcode == BINGET ? 1 : 4, &number) && memo_get(u, number);
    case GLOBAL:
        return (module = read_line(u)) && (name = read_line(u)) && push_global(u, module, name);
    case STACK_GLOBAL:
        return pop_list(u, 2, &list) &&
               (starts_with(&list, strings, 2) || fail_damaged(u, "a name is not a string")) &&
               push_global(u, list.items[0]->string, list.items[1]->string);
    case BINPERSID:
        return (value = pop(u)) && push_storage(u, value);
    case REDUCE:
        return reduce(u);
    case BUILD: /* discards attributes, such as a state dict's _metadata */
        return pop(u) && top(u);
    default:
        return as_fail(u->err, AS_BAD_INPUT,
                       "the pickle uses opcode 0x%02x, which plain tensors never need", opcode);
    }
}

const struct as_pickle_value *as_pickle_read(struct as_pickle *pickle, const char *bytes,
                                             size_t length, size_t *used, struct as_error *err)
{
    struct unpickler u = {.pickle = pickle, .next = bytes, .end = bytes + length, .err = err};
    for (const char *opcode; (opcode = read_bytes(&u, 1));) {
        if (*opcode == STOP) {
            *used = (size_t)(u.next - bytes);
            return pop(&u);
        }
        if (!run_opcode(&u, (unsigned char)*opcode))
            break;
    }
    return NULL;
}

void as_pickle_free(struct as_pickle *pickle)
{
    as_mem_arena_clear(&pickle->arena);
    free(pickle->storages);
    *pickle = (struct as_pickle){0};
}

const struct as_pickle_value *as_pickle_dict_get(const struct as_pickle_value *dict,
                                                 const char *key)
{
    for (size_t i = 0; dict->type == AS_PICKLE_DICT && i < dict->count; i += 2)
        if (dict->items[i]->type == AS_PICKLE_STRING && strcmp(dict->items[i]->string, key) == 0)
            return dict->items[i + 1];
    return NULL;
}
