/* Computes the warm-up and decay of the learning rate, and adapts the loss scale. */
#include "train/schedule.h"

#include <math.h>

enum { FINETUNE_WARMUP_STEPS = 100, LOSS_SCALE_WINDOW = 200 };
#define FINETUNE_LR_FACTOR 0.05
#define MIN_LOSS_SCALE 0.01

double as_lr_factor(const struct as_run_options *o, int64_t step, bool is_finetuning)
{
    const double n = (double)step, length = (double)o->decay_iters, warmup = o->warmup * length;
    const double t = fmin((n - warmup) / length, 1), ratio = o->decay_ratio;
    if (is_finetuning && step <= FINETUNE_WARMUP_STEPS)
        return n < FINETUNE_LR_FACTOR * warmup ? n / warmup : FINETUNE_LR_FACTOR;
    if (n <= warmup)
        return n / warmup;
    switch ((enum as_lr_decay)o->decay_style) {
    case AS_DECAY_LINEAR:
        return 1 - t;
    case AS_DECAY_COSINE:
        return ratio + (1 - ratio) * (1 + cos(M_PI * t)) / 2;
    case AS_DECAY_EXPONENTIAL:
        return pow(ratio, t);
    default:
        return 1;
    }
}

void as_loss_scale_update(struct as_loss_scale *s, bool overflowed)
{
    if (overflowed)
        *s = (struct as_loss_scale){.scale = fmax(s->scale / 2, MIN_LOSS_SCALE)};
    else if (++s->good_steps >= LOSS_SCALE_WINDOW)
        *s = (struct as_loss_scale){.scale = s->scale * 2};
}
