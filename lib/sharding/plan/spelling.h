/* The names that PyTorch, TorchRec and FBGEMM give to dtypes, pooling modes, optimizers,
 * precisions, sharding types and compute kernels. */
#ifndef AS_SHARDING_PLAN_SPELLING_H
#define AS_SHARDING_PLAN_SPELLING_H

#include "core/error.h"

/* Like as_parse_choice, but ignores letter case and punctuation, and also accepts those libraries'
 * names as Python prints them: torch.float16, <class 'torch.optim.adagrad.Adagrad'>,
 * EmbOptimType.EXACT_ROWWISE_ADAGRAD or <PoolingType.SUM: 'SUM'>. */
bool as_parse_spelling(const char *text, const char *what, const char *const *choices, int *index,
                       struct as_error *err);

#endif
