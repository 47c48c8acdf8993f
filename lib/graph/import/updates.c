#include "graph/import/updates.h"

const char *const as_update_names[] = {"adam",     "adadelta", "adagrad", "ftrl",
                                       "momentum", "rmsprop",  "sgd",     NULL};

int64_t as_update_slots(enum as_update update)
{
    return update == AS_UPDATE_SGD                                       ? 0
           : update == AS_UPDATE_ADAGRAD || update == AS_UPDATE_MOMENTUM ? 1
                                                                         : 2;
}
