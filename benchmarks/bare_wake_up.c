#include "bare_wake_up.h"

#include <err.h>
#include <linux/futex.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

struct bare_wake_up {
    uint32_t asked; /* The futex. */
    uint32_t answered;
};

static void answer_for_ever(struct bare_wake_up *shared)
{
    for (uint32_t seen = 0;;) {
        syscall(SYS_futex, &shared->asked, FUTEX_WAIT, seen, NULL, NULL, 0);
        seen = __atomic_load_n(&shared->asked, __ATOMIC_ACQUIRE);
        __atomic_store_n(&shared->answered, seen, __ATOMIC_RELEASE);
    }
}

struct bare_wake_up *bare_wake_up_start(void)
{
    struct bare_wake_up *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED) {
        err(2, "cannot map the control's memory");
    }
    pid_t parent = getpid();
    pid_t child = fork();
    if (child < 0) {
        err(2, "cannot start the control");
    }
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getppid() != parent) { /* It ended before the signal was asked for. */
            _exit(0);
        }
        answer_for_ever(shared);
    }
    return shared;
}

void bare_wake_up_round_trip(struct bare_wake_up *shared)
{
    uint32_t asked = __atomic_add_fetch(&shared->asked, 1, __ATOMIC_RELEASE);
    syscall(SYS_futex, &shared->asked, FUTEX_WAKE, 1, NULL, NULL, 0);
    while (__atomic_load_n(&shared->answered, __ATOMIC_ACQUIRE) != asked) {
    }
}
