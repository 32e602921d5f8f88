/* Preloaded to let each new thread run for a while before its maker goes on. */
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

enum { HEAD_START_US = 20000 };

typedef int create_fn(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the library's are reserved.
 */
int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*body)(void *),
                   void *argument)
{
    create_fn *real = (create_fn *)dlsym(RTLD_NEXT, "pthread_create");
    int status = real(thread, attributes, body, argument);
    usleep(HEAD_START_US);
    return status;
}
