#include "formats/pickle.h"

#include <stdlib.h>
#include <string.h>

/* The opcodes that Python's pickler writes for plain data under protocols 2 to 5. */
enum opcode {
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

#define MOST_VALUES 4000000 /* bounds the memory that a small, strange file can ask for */

/* A name's value is its place in this table. */
enum { REBUILD_TENSOR, REBUILD_PARAMETER, ORDERED_DICT, SCALAR, OLD_SCALAR, DTYPE, ENCODE };
static const struct {
    const char *module, *name;
    int64_t element_bytes; /* of a storage type */
} known_names[] = {
    [REBUILD_TENSOR] = {"torch._utils", "_rebuild_tensor_v2"},
    [REBUILD_PARAMETER] = {"torch._utils", "_rebuild_parameter"},
    [ORDERED_DICT] = {"collections", "OrderedDict"},
    [SCALAR] = {"numpy._core.multiarray", "scalar"},
    [OLD_SCALAR] = {"numpy.core.multiarray", "scalar"},
    [DTYPE] = {"numpy", "dtype"},
    [ENCODE] = {"_codecs", "encode"},
    {"torch", "LongStorage", 8},
    {"torch", "IntStorage", 4},
    {"torch", "ShortStorage", 2},
    {"torch", "CharStorage", 1},
    {"torch", "ByteStorage", 1},
    {"torch", "BoolStorage", 1},
    {"torch", "DoubleStorage", 8},
    {"torch", "FloatStorage", 4},
    {"torch", "HalfStorage", 2},
    {"torch", "BFloat16Storage", 2},
};

struct machine {
    struct as_pickle *pickle;
    const char *next, *end;
    struct as_value stack, memo; /* used as lists; a NULL on the stack is a mark */
    size_t values;
    struct as_error *err;
};

static bool damaged(struct machine *m, const char *what)
{
    return as_fail(m->err, AS_BAD_INPUT, "the pickle is damaged: %s", what);
}

static const char *take(struct machine *m, uint64_t length)
{
    if ((m->pickle->ran_out = length > (size_t)(m->end - m->next))) {
        as_error_set(m->err, AS_BAD_INPUT, "the pickle is cut short");
        return NULL;
    }
    m->next += length;
    return m->next - length;
}

static bool take_unsigned(struct machine *m, size_t size, uint64_t *value)
{
    const char *bytes = take(m, size);
    *value = 0;
    return bytes && memcpy(value, bytes, size);
}

static const char *take_string(struct machine *m, uint64_t length)
{
    const char *bytes = take(m, length);
    return bytes ? as_pool_copy(&m->pickle->pool, bytes, length, m->err) : NULL;
}

static const char *take_line(struct machine *m)
{
    const char *newline = memchr(m->next, '\n', (size_t)(m->end - m->next));
    const char *line = take_string(m, (size_t)((newline ? newline : m->end) - m->next));
    return line && take(m, 1) ? line : NULL;
}

static bool append(struct machine *m, struct as_value *list, struct as_value *item)
{
    if (list->count == list->capacity) {
        struct as_value **items;
        list->capacity = 2 * list->capacity + 4;
        if (!AS_POOL_NEW(&m->pickle->pool, items, list->capacity, m->err))
            return false;
        for (size_t i = 0; i < list->count; i++)
            items[i] = list->items[i];
        list->items = items;
    }
    list->items[list->count++] = item;
    return true;
}

static bool push(struct machine *m, struct as_value value)
{
    struct as_value *copy;
    if (++m->values > MOST_VALUES)
        return as_fail(m->err, AS_TOO_LARGE, "the pickle holds over %d values", MOST_VALUES);
    if (!AS_POOL_NEW(&m->pickle->pool, copy, 1, m->err))
        return false;
    *copy = value;
    return append(m, &m->stack, copy);
}

static struct as_value *top(struct machine *m)
{
    struct as_value *value = m->stack.count > 0 ? m->stack.items[m->stack.count - 1] : NULL;
    if (!value)
        damaged(m, "a value is missing");
    return value;
}

static struct as_value *pop(struct machine *m)
{
    struct as_value *value = top(m);
    m->stack.count -= value != NULL;
    return value;
}

/* Moves values off the stack into a list: the top `count`, or with 0, all above the last mark. */
static bool pop_list(struct machine *m, size_t count, struct as_value *list)
{
    size_t end = m->stack.count, first = end;
    while (first > 0 && m->stack.items[first - 1] && (count == 0 || end - first < count))
        first--;
    if (count == 0 ? first == 0 : end - first < count)
        return damaged(m, "a value or a mark is missing");
    *list = (struct as_value){AS_PICKLE_LIST};
    for (size_t i = first; i < end; i++)
        if (!append(m, list, m->stack.items[i]))
            return false;
    m->stack.count = first - (count == 0);
    return true;
}

static bool extend(struct machine *m, size_t count, enum as_pickle_type type)
{
    struct as_value items, *target;
    if (!pop_list(m, count, &items) || !(target = top(m)))
        return false;
    if (target->type != type || (type == AS_PICKLE_DICT && items.count % 2 != 0))
        return damaged(m, "items are added to the wrong kind of value");
    for (size_t i = 0; i < items.count; i++)
        if (!append(m, target, items.items[i]))
            return false;
    return true;
}

static bool push_integer(struct machine *m, uint64_t size, bool is_signed)
{
    uint64_t bits;
    if (size > sizeof bits)
        return take(m, size) && push(m, (struct as_value){AS_PICKLE_OTHER});
    if (!take_unsigned(m, size, &bits))
        return false;
    if (is_signed && size > 0 && size < sizeof bits && bits >> (8 * size - 1))
        bits |= UINT64_MAX << (8 * size);
    return push(m, (struct as_value){AS_PICKLE_INT, .integer = (int64_t)bits});
}

static bool push_string(struct machine *m, size_t length_size)
{
    uint64_t length;
    const char *string = take_unsigned(m, length_size, &length) ? take_string(m, length) : NULL;
    return string && push(m, (struct as_value){AS_PICKLE_STRING, (int64_t)length, .string = string});
}

static bool push_real(struct machine *m, uint64_t bits)
{
    struct as_value value = {AS_PICKLE_FLOAT};
    memcpy(&value.real, &bits, sizeof bits);
    return push(m, value);
}

static bool push_name(struct machine *m, const char *module, const char *name)
{
    for (size_t i = 0; i < AS_COUNT(known_names); i++)
        if (strcmp(module, known_names[i].module) == 0 && strcmp(name, known_names[i].name) == 0)
            return push(m, (struct as_value){AS_PICKLE_GLOBAL, .integer = (int64_t)i});
    return as_fail(m->err, AS_BAD_INPUT,
                   "the pickle asks for %.80s.%.80s, which is refused: only tensors and plain "
                   "containers are read, and nothing is executed",
                   module, name);
}

/* Whether `tuple` starts with values of these types. */
static bool starts_with(const struct as_value *tuple, const enum as_pickle_type *types, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (tuple->type != AS_PICKLE_LIST || i >= tuple->count || tuple->items[i]->type != types[i])
            return false;
    return true;
}

/* The first storage whose key is not below `key`. */
static size_t storage_slot(const struct as_pickle *pickle, const char *key)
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
    size_t slot = storage_slot(pickle, key);
    bool found = slot < pickle->nstorages && strcmp(pickle->storages[slot]->key, key) == 0;
    return found ? pickle->storages[slot] : NULL;
}

static struct as_torch_storage *add_storage(struct machine *m, struct as_torch_storage description)
{
    const size_t size = sizeof(struct as_torch_storage *);
    struct as_pickle *p = m->pickle;
    struct as_torch_storage *storage,
        **all = as_grow(p->storages, &p->capacity, p->nstorages + 1, size, m->err);
    if (!all)
        return NULL;
    p->storages = all;
    if (!AS_POOL_NEW(&p->pool, storage, 1, m->err))
        return NULL;
    size_t slot = storage_slot(p, description.key);
    memmove(all + slot + 1, all + slot, (p->nstorages++ - slot) * size);
    *storage = description;
    return all[slot] = storage;
}

/* ("storage", type, key, device, count) */
static bool push_storage(struct machine *m, const struct as_value *id)
{
    static const enum as_pickle_type types[] = {AS_PICKLE_STRING, AS_PICKLE_GLOBAL, AS_PICKLE_STRING,
                                               AS_PICKLE_STRING, AS_PICKLE_INT};
    if (!starts_with(id, types, AS_COUNT(types)))
        return damaged(m, "a storage is described wrongly");
    struct as_torch_storage described = {
        .key = id->items[2]->string,
        .type = known_names[id->items[1]->integer].name,
        .count = id->items[4]->integer,
        .element_bytes = known_names[id->items[1]->integer].element_bytes,
        .position = -1,
    };
    if (described.element_bytes == 0 || described.count < 0 || described.count > INT64_MAX / 16)
        return damaged(m, "a storage has no valid type or size");
    struct as_torch_storage *storage = as_pickle_storage(m->pickle, described.key);
    if (!storage && !(storage = add_storage(m, described)))
        return false;
    if (storage->type != described.type || storage->count != described.count)
        return damaged(m, "a storage is described in two ways");
    return push(m, (struct as_value){AS_PICKLE_STORAGE, .storage = storage});
}

/* (storage, offset, shape, strides, ...) */
static bool push_tensor(struct machine *m, const struct as_value *arguments)
{
    static const enum as_pickle_type types[] = {AS_PICKLE_STORAGE, AS_PICKLE_INT, AS_PICKLE_LIST,
                                               AS_PICKLE_LIST};
    struct as_torch_view *view;
    if (!starts_with(arguments, types, AS_COUNT(types)) ||
        arguments->items[2]->count != arguments->items[3]->count)
        return damaged(m, "a tensor is described wrongly");
    if (arguments->items[2]->count > AS_PICKLE_MAX_RANK)
        return as_fail(m->err, AS_BAD_INPUT, "a tensor has over %d dimensions", AS_PICKLE_MAX_RANK);
    if (!AS_POOL_NEW(&m->pickle->pool, view, 1, m->err))
        return false;
    *view = (struct as_torch_view){arguments->items[0]->storage, arguments->items[1]->integer,
                             .rank = (int)arguments->items[2]->count};

    int64_t last = view->offset, reach;
    bool empty = false, valid = view->offset >= 0;
    for (int d = 0; valid && d < view->rank; d++) {
        const struct as_value *size = arguments->items[2]->items[d];
        const struct as_value *stride = arguments->items[3]->items[d];
        view->shape[d] = size->integer;
        view->strides[d] = stride->integer;
        empty |= size->integer == 0;
        valid = size->type == AS_PICKLE_INT && stride->type == AS_PICKLE_INT && size->integer >= 0 &&
                stride->integer >= 0 &&
                !__builtin_mul_overflow(size->integer - 1, stride->integer, &reach) &&
                !__builtin_add_overflow(last, reach, &last);
    }
    if (!valid || (!empty && last >= view->storage->count))
        return damaged(m, "a tensor reaches outside its storage");
    if (empty) /* it may state any offset, from which readers would still work out an address */
        view->offset = 0;
    return push(m, (struct as_value){AS_PICKLE_TENSOR, .view = view});
}

/* (dtype, bytes), where a dtype is just its name, and the bytes are Latin-1 text in UTF-8. */
static bool push_scalar(struct machine *m, const struct as_value *arguments)
{
    static const enum as_pickle_type types[] = {AS_PICKLE_STRING, AS_PICKLE_STRING};
    if (!starts_with(arguments, types, AS_COUNT(types)))
        return damaged(m, "a NumPy scalar is described wrongly");
    const char *dtype = arguments->items[0]->string;
    const unsigned char *next = (const unsigned char *)arguments->items[1]->string,
                        *end = next + arguments->items[1]->integer;
    uint64_t bits = 0;
    int count = 0;
    for (; next < end && count < 8; count++, next += 1 + (*next >= 0x80))
        bits |= (uint64_t)(unsigned char)(*next < 0x80 ? *next : *next << 6 | (next[1] & 0x3f))
                << (8 * count);
    return strcmp(dtype, "f8") == 0 && count == 8 ? push_real(m, bits)
                                                  : push(m, (struct as_value){AS_PICKLE_OTHER});
}

static bool reduce(struct machine *m)
{
    const struct as_value *arguments = pop(m), *function = arguments ? pop(m) : NULL;
    if (!function)
        return false;
    switch (function->type == AS_PICKLE_GLOBAL ? function->integer : -1) {
    case REBUILD_TENSOR:
        return push_tensor(m, arguments);
    case REBUILD_PARAMETER:
        return starts_with(arguments, (enum as_pickle_type[]){AS_PICKLE_TENSOR}, 1)
                   ? append(m, &m->stack, arguments->items[0])
                   : damaged(m, "a parameter has no tensor");
    case ORDERED_DICT:
        return push(m, (struct as_value){AS_PICKLE_DICT});
    case SCALAR:
    case OLD_SCALAR:
        return push_scalar(m, arguments);
    case DTYPE:
    case ENCODE:
        return starts_with(arguments, (enum as_pickle_type[]){AS_PICKLE_STRING}, 1)
                   ? append(m, &m->stack, arguments->items[0])
                   : damaged(m, "a string is missing");
    default:
        return damaged(m, "it calls something that is no function");
    }
}

/* Python numbers its memo in order, but Python 2 started from 1. */
static bool remember(struct machine *m, uint64_t slot)
{
    if (slot > m->memo.count + 1)
        return damaged(m, "its memo is out of order");
    while (m->memo.count <= slot)
        if (!append(m, &m->memo, NULL))
            return false;
    return (m->memo.items[slot] = top(m)) != NULL;
}

static bool recall(struct machine *m, uint64_t slot)
{
    if (slot >= m->memo.count || !m->memo.items[slot])
        return damaged(m, "it refers to a value that it never stored");
    return append(m, &m->stack, m->memo.items[slot]);
}

static bool step(struct machine *m, enum opcode opcode)
{
    static const enum as_pickle_type strings[] = {AS_PICKLE_STRING, AS_PICKLE_STRING};
    struct as_value list, *value;
    const char *module, *name;
    uint64_t number;
    switch (opcode) {
    case PROTO:
    case FRAME:
        return take(m, opcode == PROTO ? 1 : 8);
    case MARK:
        return append(m, &m->stack, NULL);
    case NONE:
        return push(m, (struct as_value){AS_PICKLE_OTHER});
    case BINFLOAT:
        return take_unsigned(m, 8, &number) && push_real(m, __builtin_bswap64(number));
    case NEWTRUE:
    case NEWFALSE:
        return push(m, (struct as_value){AS_PICKLE_INT, .integer = opcode == NEWTRUE});
    case BININT1:
    case BININT2:
        return push_integer(m, opcode == BININT1 ? 1 : 2, false);
    case BININT:
        return push_integer(m, 4, true);
    case LONG1:
        return take_unsigned(m, 1, &number) && push_integer(m, number, true);
    case SHORT_BINSTRING:
    case SHORT_BINUNICODE:
        return push_string(m, 1);
    case BINSTRING:
    case BINUNICODE:
        return push_string(m, 4);
    case EMPTY_TUPLE:
    case EMPTY_LIST:
        return push(m, (struct as_value){AS_PICKLE_LIST});
    case EMPTY_DICT:
        return push(m, (struct as_value){AS_PICKLE_DICT});
    case TUPLE:
    case TUPLE1:
    case TUPLE2:
    case TUPLE3:
        return pop_list(m, opcode == TUPLE ? 0 : opcode - TUPLE1 + 1, &list) && push(m, list);
    case APPEND:
    case APPENDS:
        return extend(m, opcode == APPEND ? 1 : 0, AS_PICKLE_LIST);
    case SETITEM:
    case SETITEMS:
        return extend(m, opcode == SETITEM ? 2 : 0, AS_PICKLE_DICT);
    case MEMOIZE:
        return remember(m, m->memo.count);
    case BINPUT:
    case LONG_BINPUT:
        return take_unsigned(m, opcode == BINPUT ? 1 : 4, &number) && remember(m, number);
    case BINGET:
    case LONG_BINGET:
        return take_unsigned(m, opcode == BINGET ? 1 : 4, &number) && recall(m, number);
    case GLOBAL:
        return (module = take_line(m)) && (name = take_line(m)) && push_name(m, module, name);
    case STACK_GLOBAL:
        return pop_list(m, 2, &list) &&
               (starts_with(&list, strings, 2) || damaged(m, "a name is not a string")) &&
               push_name(m, list.items[0]->string, list.items[1]->string);
    case BINPERSID:
        return (value = pop(m)) && push_storage(m, value);
    case REDUCE:
        return reduce(m);
    case BUILD: /* attributes, such as a state dict's _metadata */
        return pop(m) && top(m);
    default:
        return as_fail(m->err, AS_BAD_INPUT,
                       "the pickle uses opcode 0x%02x, which plain tensors never need", opcode);
    }
}

const struct as_value *as_pickle_read(struct as_pickle *pickle, const char *bytes, size_t length,
                                      size_t *used, struct as_error *err)
{
    struct machine m = {pickle, bytes, bytes + length, .err = err};
    for (const char *opcode; (opcode = take(&m, 1));) {
        if (*opcode == STOP) {
            *used = (size_t)(m.next - bytes);
            return pop(&m);
        }
        if (!step(&m, (unsigned char)*opcode))
            break;
    }
    return NULL;
}

void as_pickle_free(struct as_pickle *pickle)
{
    as_pool_clear(&pickle->pool);
    free(pickle->storages);
    *pickle = (struct as_pickle){0};
}

const struct as_value *as_pickle_dict_get(const struct as_value *dict, const char *key)
{
    for (size_t i = 0; dict->type == AS_PICKLE_DICT && i < dict->count; i += 2)
        if (dict->items[i]->type == AS_PICKLE_STRING && strcmp(dict->items[i]->string, key) == 0)
            return dict->items[i + 1];
    return NULL;
}
