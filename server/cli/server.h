#pragma once

#include "server/base/config.h"

/** Starts up, serves until SIGTERM or SIGINT, and drains. Only start-up can fail. */
q8_status q8_serve(const q8_config *config, q8_error *err);
