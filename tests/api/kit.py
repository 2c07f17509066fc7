import datetime
import http.client
import ipaddress
import json
import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from prometheus_client.parser import text_string_to_metric_families


@contextmanager
def begun(url, method, path, **headers):
    """A connection on which a request's headers, and nothing of its body, have been sent."""
    address = urlsplit(url)
    lines = [f"{method} {path} HTTP/1.1", "host: gateway", *(f"{k.replace('_', '-')}: {v}" for k, v in headers.items())]
    with socket.create_connection((address.hostname, address.port), 60) as connection:
        connection.sendall("\r\n".join([*lines, "", ""]).encode())
        yield connection


def answer_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())


def total(text, name, /, **labels):
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


def certificate(folder, name):
    """A self-signed one for 127.0.0.1. Returns its file and its key's."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    day, serial = datetime.timedelta(days=1), x509.random_serial_number()
    signed = (
        x509.CertificateBuilder(subject, subject, key.public_key(), serial, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False)
        .sign(key, hashes.SHA256())
    )
    pem, files = serialization.Encoding.PEM, (folder / f"{name}.pem", folder / f"{name}.key")
    files[0].write_bytes(signed.public_bytes(pem))
    files[1].write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return files
