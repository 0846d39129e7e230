/* Leaves the simulator with nothing to do for a second. */
#include <argtape.h>
#include <unistd.h>

ARGTAPE_KERNEL(args) {
    (void)args;
    sleep(1);
}
