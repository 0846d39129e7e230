// A stand-in for the vendor compiler's own header.
#pragma once
int get_subblockid();
