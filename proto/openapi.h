#ifndef Q8_OPENAPI_H
#define Q8_OPENAPI_H

/** The text of openapi.json, which the build puts here. */
extern const char q8_openapi[];

#endif
