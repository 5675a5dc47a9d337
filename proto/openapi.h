#pragma once

/** The text of openapi.json, which the build puts here. */
extern const char q8_openapi[];
