#include "train/schedule.h"

#include <math.h>

enum { GENTLE_UPDATES = 100, CLEAN_STEPS_TO_DOUBLE = 200 };
#define GENTLE_SHARE 0.05
#define LEAST_LOSS_SCALE 0.01

double as_lr_factor(const struct as_run_options *o, int64_t number, bool starts_gently)
{
    const double n = (double)number, length = (double)o->decay_iters, warmup = o->warmup * length;
    const double t = fmin((n - warmup) / length, 1), floor = o->decay_ratio;
    if (starts_gently && number <= GENTLE_UPDATES)
        return n < GENTLE_SHARE * warmup ? n / warmup : GENTLE_SHARE;
    if (n <= warmup)
        return n / warmup;
    switch ((enum as_lr_decay)o->decay_style) {
    case AS_DECAY_LINEAR:
        return 1 - t;
    case AS_DECAY_COSINE:
        return floor + (1 - floor) * (1 + cos(M_PI * t)) / 2;
    case AS_DECAY_EXPONENTIAL:
        return pow(floor, t);
    default:
        return 1;
    }
}

void as_loss_scale_update(struct as_loss_scale *s, bool overflowed)
{
    if (overflowed)
        *s = (struct as_loss_scale){fmax(s->scale / 2, LEAST_LOSS_SCALE)};
    else if (++s->clean_steps >= CLEAN_STEPS_TO_DOUBLE)
        *s = (struct as_loss_scale){s->scale * 2};
}
