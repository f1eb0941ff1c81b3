"""A certificate authority that shares no code with Lateen's. A sandbox adopts it when `up` is given `secret()`."""

import base64
import uuid
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any, Sequence

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

CLIENT = ExtendedKeyUsageOID.CLIENT_AUTH
SERVER = ExtendedKeyUsageOID.SERVER_AUTH


@dataclass(frozen=True)
class Credentials:
    """In PEM."""

    roots: str
    certificate_and_key: str = ""

    def trusting(self, roots: str) -> "Credentials":
        return Credentials(roots, self.certificate_and_key)


class Authority:
    """A root, or with `parent` an intermediate."""

    def __init__(self, name: str = "", parent: "Authority | None" = None, key: Any = None,
                 hours: tuple[float, float] = (-48, 48), path_length: int | None = None) -> None:
        self.name = name or uuid.uuid4().hex
        self._subject = x509.Name([x509.NameAttribute(NameOID.ORGANIZATION_NAME, self.name)])
        self._key = key or ec.generate_private_key(ec.SECP256R1())
        issuer = parent or self
        builder = issuer._builder(self._subject, self._key.public_key(), hours)
        builder = builder.add_extension(x509.BasicConstraints(ca=True, path_length=path_length), critical=True)
        builder = builder.add_extension(_key_usage(signs_certificates=True), critical=True)
        self.certificate = issuer._sign(builder)
        self.root: str = parent.root if parent else self.certificate
        self.chain: str = self.certificate + parent.chain if parent else ""  # Without the root.

    @classmethod
    def of_secret(cls, secret: dict[str, Any]) -> "Authority":
        """The self-signed CA in an istio-ca-secret."""
        root, key = (base64.b64decode(secret["data"][name]) for name in ("ca-cert.pem", "ca-key.pem"))
        authority = cls(key=serialization.load_pem_private_key(key, None))
        authority._subject = x509.load_pem_x509_certificate(root).subject
        authority.certificate = authority.root = root.decode()
        return authority

    def secret(self) -> dict[str, Any]:
        files = {"ca-cert.pem": self.root, "root-cert.pem": self.root, "ca-key.pem": _key_pem(self._key)}
        return _secret("istio-ca-secret", "istio.io/ca-root", files)

    def cacerts(self, layout: str = "cert-manager", roots: str = "") -> dict[str, Any]:
        """The Secret that plugs it in, in the layout of "cert-manager" or of "istio"."""
        key = _key_pem(self._key, serialization.PrivateFormat.TraditionalOpenSSL)
        if layout == "istio":
            return _secret("cacerts", "Opaque", {"ca-cert.pem": self.certificate, "ca-key.pem": key,
                                                 "cert-chain.pem": self.chain + self.root,
                                                 "root-cert.pem": roots or self.root})
        return _secret("cacerts", "kubernetes.io/tls",
                       {"tls.crt": self.chain or self.root, "tls.key": key, "ca.crt": roots or self.root})

    def issue(self, identity: str, hours: tuple[float, float] = (-1, 24),
              usages: Sequence[x509.ObjectIdentifier] = (CLIENT, SERVER)) -> Credentials:
        """`hours` are the start and the end of its validity, counted from now."""
        return self._issue(x509.UniformResourceIdentifier(identity), hours, usages)

    def issue_for_host(self, host: str) -> Credentials:
        return self._issue(x509.DNSName(host), (-1, 24), (SERVER,))

    def certify(self, name: x509.GeneralName, key: ec.EllipticCurvePublicKey, hours: tuple[float, float],
                usages: Sequence[x509.ObjectIdentifier] = (CLIENT, SERVER)) -> str:
        builder = self._builder(x509.Name([]), key, hours)
        builder = builder.add_extension(x509.SubjectAlternativeName([name]), critical=True)
        builder = builder.add_extension(_key_usage(signs_certificates=False), critical=True)
        return self._sign(builder.add_extension(x509.ExtendedKeyUsage(usages), critical=False))

    def certify_identity(self, identity: str, key: ec.EllipticCurvePublicKey,
                         hours: tuple[float, float] = (-1, 24)) -> str:
        return self.certify(x509.UniformResourceIdentifier(identity), key, hours)

    def revoke(self, *certificates: str, encoding: serialization.Encoding = serialization.Encoding.PEM) -> bytes:
        """A revocation list of the first certificate in each PEM text."""
        now = datetime.now(timezone.utc)
        builder = x509.CertificateRevocationListBuilder().issuer_name(self._subject)
        builder = builder.last_update(now).next_update(now + timedelta(hours=1))
        builder = builder.add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
                                        False)
        for pem in certificates:
            serial = x509.load_pem_x509_certificate(pem.encode()).serial_number
            entry = x509.RevokedCertificateBuilder().serial_number(serial).revocation_date(now)
            builder = builder.add_revoked_certificate(entry.build())
        return builder.sign(self._key, hashes.SHA256()).public_bytes(encoding)

    def _issue(self, name: x509.GeneralName, hours: tuple[float, float],
               usages: Sequence[x509.ObjectIdentifier]) -> Credentials:
        key = ec.generate_private_key(ec.SECP256R1())
        leaf = self.certify(name, key.public_key(), hours, usages)
        return Credentials(self.root, leaf + self.chain + _key_pem(key))

    def _builder(self, subject: x509.Name, key: ec.EllipticCurvePublicKey,
                 hours: tuple[float, float]) -> x509.CertificateBuilder:
        start, end = (datetime.now(timezone.utc) + timedelta(hours=count) for count in hours)
        builder = x509.CertificateBuilder().issuer_name(self._subject).subject_name(subject)
        builder = builder.public_key(key).serial_number(x509.random_serial_number())
        builder = builder.add_extension(x509.SubjectKeyIdentifier.from_public_key(key), False)
        builder = builder.add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
                                        False)
        return builder.not_valid_before(start).not_valid_after(end)

    def _sign(self, builder: x509.CertificateBuilder) -> str:
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def _key_usage(signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(digital_signature=True, key_cert_sign=signs_certificates, crl_sign=signs_certificates,
                         content_commitment=False, key_encipherment=False, data_encipherment=False,
                         key_agreement=False, encipher_only=False, decipher_only=False)


def _key_pem(key: Any, form: Any = serialization.PrivateFormat.PKCS8) -> str:
    return str(key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode())


def _secret(name: str, kind: str, files: dict[str, str]) -> dict[str, Any]:
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "type": kind,
        "metadata": {"namespace": "istio-system", "name": name},
        "data": {key: base64.b64encode(text.encode()).decode() for key, text in files.items()},
    }
