/* The kernel maps a program in runs of 64 KiB or more, so code that never runs is resident too if it lies among code
 * that does. This sets apart what OpenSSL links in for protocols and algorithms that a mesh rarely or never uses. All
 * of it still works, and a pattern that matches nothing does no harm. `perf record -e page-faults` shows what runs. */
SECTIONS {
    .text.rarely_used : {
        /* OpenSSL calls these at every start, though the patterns below match them. So they share one run. */
        *libssl.a:*-quic_method.o(.text*) *libssl.a:*-quic_tls.o(.text*) *libssl.a:*-quic_impl.o(.text*)
        *libssl.a:*-d1_srtp.o(.text*) *libcrypto.a:*_err.o(.text*)

        *libssl.a:*quic*(.text*) *libssl.a:*qlog*(.text*) *libssl.a:*dtls*(.text*) *libssl.a:*-d1_*(.text*)
        *libcrypto.a:*-ml_dsa*(.text*) *libcrypto.a:*-slh_*(.text*) *libcrypto.a:*-sm2*(.text*)
        *libcrypto.a:*-ecp_nistp[25]*(.text*) *libcrypto.a:*-ec2_*(.text*) *libcrypto.a:*448*(.text*)
        *libcrypto.a:*-dh_*(.text*) *libcrypto.a:*-ffc_*(.text*)
        *libcrypto.a:*-aesni-xts*(.text*) *libcrypto.a:*-mb-*(.text*) *libcrypto.a:*argon2*(.text*)
        *libcrypto.a:*-pk7_*(.text*) *libcrypto.a:*-p12_*(.text*) *libcrypto.a:*-p5_*(.text*)
        *libcrypto.a:*-http_*(.text*) *libcrypto.a:*-ocsp_*(.text*) *libcrypto.a:*srp*(.text*)
        *libcrypto.a:*-ui_*(.text*) *libcrypto.a:*-bss_dgram*(.text*)
    }
} INSERT AFTER .fini;
