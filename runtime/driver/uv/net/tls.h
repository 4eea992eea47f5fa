/* The client side of TLS, as bytes in and bytes out. It touches no socket.
 *
 * It is a module of its own, `mqrt.native.tls`, so that a process without TLS does not load
 * OpenSSL. */
#ifndef MQRT_TLS_H
#define MQRT_TLS_H

#include "base/buf.h"

typedef struct mqrt_tls_context mqrt_tls_context;
typedef struct mqrt_tls mqrt_tls;
typedef struct mqrt_tls_library mqrt_tls_library;

/* Files are PEM. With none, it verifies the peer and its name against the system's authorities. */
typedef struct mqrt_tls_options {
    const mqrt_tls_library *library;
    const char *ca_file;     /* Trust these authorities instead. */
    const char *cert_file;   /* A client certificate, with its chain. */
    const char *key_file;    /* Its key; NULL if that is in `cert_file`. */
    const char *server_name; /* Expect this name on certificates, and not the host dialled. */
    bool insecure;           /* Verify nothing. */
} mqrt_tls_options;

struct mqrt_tls_library {
    /* NULL, with a sentence in `*error` for the caller to free, if a file cannot be used. */
    mqrt_tls_context *(*context_new)(const mqrt_tls_options *options, char **error);
    void (*context_free)(mqrt_tls_context *context);

    /* A session with `host`, a name or an IP address, which its certificate must carry. It uses
     * the files as they are now. */
    mqrt_tls *(*session_new)(mqrt_tls_context *context, const char *host);
    void (*session_free)(mqrt_tls *tls);

    /* Where bytes from the socket go, and how many fit. Then say how many came, and read until
     * there is nothing more. */
    char *(*space)(mqrt_tls *tls, size_t *bytes);
    void (*filled)(mqrt_tls *tls, size_t bytes);

    /* Takes the handshake as far as it will go, and says whether it is done. */
    bool (*handshake)(mqrt_tls *tls);

    /* After the handshake. Reading gives 0 when it needs more bytes, or has failed. */
    size_t (*read)(mqrt_tls *tls, char *into, size_t bytes);
    void (*write)(mqrt_tls *tls, mqrt_str plain);

    /* Appends what is ready for the socket. Each of the three above may add to it. */
    void (*output)(mqrt_tls *tls, mqrt_buf *out);

    /* NULL, or a sentence on why the session has ended. It lives as long as the session. */
    const char *(*error)(const mqrt_tls *tls);
};

#endif
