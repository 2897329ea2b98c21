/* Functions of the host's that are queued on a stream.
 *
 * They run on a thread of the library's, which lives only while one is queued. So a process that
 * has none can be forked.
 */
#include "model.h"

#include <pthread.h>

static bool serving;

static void *serve(void *unused)
{
    Ticket ticket;
    Callback callback;
    lock();
    while (next_callback(&ticket, &callback)) {
        if (!ticket) {
            pause_unlocked();
            continue;
        }
        unlock(); /* It may want a lock whose holder is about to call the library. */
        callback.function(callback.argument);
        lock();
        end_callback(ticket);
        keep_up();
        end_pauses();
    }
    serving = false;
    unlock();
    return unused;
}

Status launch_callback(Handle handle, Callback callback)
{
    Stream *stream;
    pthread_t thread;
    TRY(find_stream(handle, &stream));
    if (!callback.function) return INVALID_VALUE;
    if (!serving) {
        if (pthread_create(&thread, NULL, serve, NULL)) return OUT_OF_MEMORY;
        pthread_detach(thread);
        serving = true;
    }
    return enqueue(stream, (Task){.kind = CALLBACK, .callback = callback});
}
