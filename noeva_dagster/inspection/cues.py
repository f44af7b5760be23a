"""Words that tell two columns of one kind apart, and words in a row that say what it is.

They have no accents, and `_` joins the words of a phrase. Only the states are written as files have them.
"""

# Of a heading for money.
FEE = (
    "fee fees commission gebuhr gebuhren entgelt spesen frais commissione commissioni tariffa comision comisiones "
    "comissao tarifa kosten avgift gebyr palkkio prowizja oplata poplatek poplatky"
)
NET = "net netto neto nette netta liquido"
WHOLE = "total gross"
FOREIGN = (
    "original orig foreign local instructed transfer fx ursprunglicher ursprungsbetrag originalbetrag fremdwahrung "
    "fremdwahrungsbetrag origine originale originario estera extranjera oorspr oorspronkelijk vreemde ursprungligt "
    "oryginalna puvodni"
)
BILLED = "billing billed booked settled settlement converted abrechnungsbetrag buchungsbetrag"
OPENING = "opening beginning starting start previous anfangssaldo beginsaldo startsaldo initial iniziale inicial"
CLOSING = "closing ending end new endsaldo schlusssaldo eindsaldo slutsaldo final finale"
BEFORE = "before vor voor avant prima antes przed"
AVAILABLE = "available verfugbar disponible disponibile disponibelt"

# Of a heading for a date.
BOOKING = (
    "booking booked book post posted posting completed cleared clearing entry buchung buchungstag buchungsdatum "
    "boekdatum boekingsdatum comptable comptabilisation contabile contabilizzazione registrazione contable lancamento "
    "bokforingsdag bokforingsdatum bokford bokfort bogfort bogforingsdato bokforingsdato kirjauspaiva ksiegowania "
    "zauctovani konyveles"
)
NOT_BOOKING = (
    "value interest due started available valuta valutadatum valutadag valutadato wertstellung wertstellungsdatum "
    "rentedatum rentedato valeur valor arvopaiva waluty valuty erteknap"
)

# Of a heading for a text.
PARTY = "name payee title empfanger nom nome nombre naam namn navn nimi saaja nazwa nazev"
OTHER_PARTY = (
    "merchant vendor retailer store shop supplier counterparty beneficiary recipient payer handler zahlungspflichtiger "
    "begunstigter commercant beneficiaire esercente beneficiario comercio estabelecimento tegenpartij mottagare "
    "modtager mottaker kontrahent odbiorca obchodnik"
)
HOLDER = "account holder cardholder member owner kontoinhaber kontoname titulaire titular intestatario rekeninghouder"
STATE = "status state statut etat stato estado situacao toestand tila stan stav statusz stare"
CARD = "card cardholder merchant mastercard visa amex kreditkarte karte carte carta tarjeta cartao kaart creditcard"
GOODS = "invoice order sku price rechnung bestellung preis facture commande prix fattura prezzo factura precio prijs"
BANK = "iban bic payee counterparty merchant verwendungszweck buchungstag"
TRANSFERS = (
    "iban bic swift blz sort_code counterparty check_number cheque value_date valuta valutadatum wertstellung "
    "verwendungszweck buchungstag tegenrekening rentedatum"
)

# Of a heading for an account. Under those of `EITHER_ACCOUNT`, banks as often give the other party's.
ACCOUNT = (
    "account acct acc accountnumber konto compte conto cuenta conta rekening rekeningnummer tili rachunek rachunku "
    "ucet uctu szamlaszam cont"
)
EITHER_ACCOUNT = "iban bban kontonummer kontonr tilinumero"
OWN = "own my our auftragskonto eigenes eigen"
CARD_NUMBER = (
    "card cardnumber karte kartennummer kreditkarte kreditkartennummer carte carta tarjeta cartao kaartnummer "
    "kortnummer karty"
)
BESIDE_AN_ACCOUNT = (
    "number no nr num n id bank credit debit masked last four digits ending in nummer numero numer cislo de di da du"
)

# In a row. A card's issuer writes the first of these where the holder pays off the card.
CARD_PAYMENTS = (
    "payment_thank thank_you_payment thank_you_for payment_received autopay_payment autopay_pymt paiement_merci "
    "zahlung_erhalten ihre_zahlung"
)
INCOME = (
    "salary payroll wages direct_deposit dividend lohn gehalt gutschrift rente salaire stipendio accredito nomina "
    "salario deposito salaris loon lon palkka wynagrodzenie mzda vir_recu virement_recu"
)
SPENDING = "rent withdrawal atm purchase miete lastschrift loyer prelevement affitto prelievo alquiler recibo huur hyra"
PAYMENTS = "payment pmt pymt autopay epayment zahlung paiement pagamento pago betaling"
REFUNDS = "refund refunded return returned reversal cashback storno erstattung rimborso remboursement"

# What a row's state may be called, by language: it is booked, or else it is a hold or was cancelled.
BOOKED = {
    "en": "booked posted completed complete cleared settled paid succeeded successful executed processed issued sent",
    "de": "gebucht abgeschlossen ausgeführt abgerechnet",
    "fr": "comptabilisé comptabilisée terminé terminée exécuté exécutée effectué effectuée accepté",
    "it": "contabilizzato contabilizzata completato completata eseguito eseguita",
    "es": "contabilizado completado completada realizado realizada",
    "pt": "concluído concluída efetuado efetuada",
    "nl": "geboekt voltooid uitgevoerd verwerkt geaccepteerd",
    "sv": "bokförd bokfört utförd genomförd slutförd",
    "da": "bogført udført gennemført",
    "nb": "bokført utført gjennomført",
    "fi": "toteutunut kirjattu",
    "pl": "zaksięgowana zaksięgowane zrealizowana zakończono",
    "cs": "zaúčtováno provedeno dokončeno",
    "sk": "zaúčtované zaúčtovaná zrealizovaná",
}
UNBOOKED = {
    "en": (
        "pending processing authorized authorised hold scheduled uncleared not_posted "
        "cancelled canceled declined denied failed rejected reverted void voided expired"
    ),
    "de": "vorgemerkt ausstehend offen nicht_gebucht storniert abgelehnt abgebrochen fehlgeschlagen",
    "fr": "en_attente en_cours à_venir annulé annulée refusé refusée rejeté",
    "it": "autorizzato in_sospeso in_attesa non_contabilizzato annullato annullata rifiutato rifiutata",
    "es": "pendiente retenido cancelado cancelada anulado rechazado rechazada",
    "pt": "pendente cancelado cancelada recusado recusada",
    "nl": "in_behandeling in_afwachting gereserveerd geannuleerd geweigerd mislukt",
    "sv": "reserverat reserverad preliminär väntande avbruten nekad",
    "da": "venter afventer reserveret annulleret afvist",
    "nb": "reservert venter kansellert avvist",
    "fi": "katevaraus varaus odottaa peruttu hylätty",
    "pl": "blokada oczekująca oczekujące anulowana odrzucona",
    "cs": "blokace nezaúčtováno čekající zrušeno zamítnuto",
    "sk": "blokácia rezervácia nezaúčtované nezaúčtovaná čakajúca zrušená zamietnutá",
}
BESIDE_A_STATE = "umsatz transaction payment on movimento operazione opération operación transakcja"

# Of the elements of a feed.
RECORDS = "item entry product offer article record row artikel produkt prodotto produit producto"
PARTS = "shipping tax taxes images image prices attributes"
