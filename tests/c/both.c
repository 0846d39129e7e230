/* Names a call of each half, so that the linker takes both. */
#include <argtape_device.h>
#include <argtape_host.h>

int halves_agree(void) { return argtape_device_abi_version() == argtape_host_abi_version(); }
