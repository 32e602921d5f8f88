/* The shared ring's wake-ups: rewriters/opaque/ring.h against workers/serving.c.
 *
 * The rewriter ends once every frame is back, so a lost wake-up shows as an invalid end state.  Its
 * store of `head` may wait in a buffer, as on a real processor, until its next exchange.
 *
 * Each of these macros seeds a bug:
 *   NO_SECOND_LOOK  the worker does not load `head` again after it sets `asleep`
 *   PLAIN_LOAD      the rewriter tests `asleep` with a load, which can pass its store of `head`
 *   NO_AGEING       only the threshold wakes the worker
 *   NO_LAST_BATCH   the worker publishes `done` for whole batches only
 */
#define FRAMES 7
#define SLOTS 4
#define THRESHOLD 3
#define BATCH 2

byte head, done;    /* In the ring. */
bit asleep;
byte buffered;      /* What the rewriter has stored to `head`. */
bit waiting;        /* In the kernel, on the futex. */
byte judged[SLOTS]; /* 0 while a slot is the worker's. */

active proctype memory()
{
end:
    do
    :: d_step { head != buffered -> head = buffered }
    od
}

inline wake()
{
    announced = lent;
#ifdef PLAIN_LOAD
    was = asleep;
    if :: was -> atomic { head = buffered; asleep = 0 } :: else fi;
#else
    atomic { head = buffered; was = asleep; asleep = 0 };
#endif
    if :: was -> waiting = 0 :: else fi
}

active proctype rewriter()
{
    byte lent, tail, announced;
    bit was;
    do
    :: lent < FRAMES && lent - tail < SLOTS ->
        judged[lent % SLOTS] = 0;
        lent++;
        do
        :: lent < FRAMES && lent - tail < SLOTS -> judged[lent % SLOTS] = 0; lent++
        :: break
        od;
        buffered = lent
    :: done > tail ->
        assert(done <= lent && judged[tail % SLOTS] == tail + 1);
        tail++;
        announced = (announced < tail -> tail : announced)
    :: lent - announced >= THRESHOLD -> wake()
#ifndef NO_AGEING
    :: lent > announced -> wake()
#endif
    :: tail == FRAMES -> break
    od
}

active proctype worker()
{
    byte next, seen;
    do
    :: seen = head;
        if
        :: seen == next ->
            asleep = 1;
#ifndef NO_SECOND_LOOK
            seen = head;
#endif
            if
            :: seen == next ->
                waiting = asleep; /* The futex compares and blocks in one step. */
end:            !waiting
            :: else
            fi;
            asleep = 0;
            seen = head
        :: else
        fi;
        do
        :: next != seen ->
            assert(judged[next % SLOTS] == 0);
            judged[next % SLOTS] = next + 1;
            next++;
            if
#ifdef NO_LAST_BATCH
            :: next % BATCH == 0 -> done = next
#else
            :: next % BATCH == 0 || next == seen -> done = next
#endif
            :: else
            fi
        :: else -> break
        od
    od
}
