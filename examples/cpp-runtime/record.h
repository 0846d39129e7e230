#pragma once
#include "chip.h"

struct argtape_host *start_recording(Chip &chip, const char *tape, Launch &launch);
bool finish_recording(argtape_host *host);

void attach_recording(const Launch &launch);
void record_submit(uint32_t thread, const Task &task);
void record_before(uint32_t thread, const Task &task);
void record_after(uint32_t thread, const Task &task);
